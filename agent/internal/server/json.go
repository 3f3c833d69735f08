package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/vanguard"
	"connectrpc.com/vanguard/vanguardgrpc"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// newJSONServer serves the Connect protocol by turning each request into a call of the gRPC server, so every check and limit holds for both.
func newJSONServer(calls *grpc.Server) (*http.Server, error) {
	transcoder, err := vanguardgrpc.NewTranscoder(calls, vanguard.WithCodec(newCodec),
		vanguard.WithDefaultServiceOptions(vanguard.WithNoTargetCompression()))
	if err != nil {
		return nil, err
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		request.Header.Set("Connect-Protocol-Version", "1") // so that a line of curl need not
		if err := readBody(request); err != nil {
			_ = connect.NewErrorWriter().Write(w, request, err)
			return
		}
		if strings.HasPrefix(request.Header.Get("Content-Type"), "application/connect+") {
			w = streamWriter{w}
		}
		transcoder.ServeHTTP(w, request)
	})
	return &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: greetingTimeout,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, httpPeerKey{}, conn.(*peerConn).peer)
		},
	}, nil
}

// streamWriter sends a stream's headers at once, since they tell a watcher that its subscription stands.
// The library would keep them until the first message.
type streamWriter struct{ http.ResponseWriter }

func (w streamWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	w.Flush()
}

func (w streamWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

// readBody takes in the whole request, since no call has more than one message.
func readBody(request *http.Request) error {
	contentType, _, _ := mime.ParseMediaType(request.Header.Get("Content-Type"))
	if !strings.HasSuffix(contentType, "json") {
		return connect.NewError(connect.CodeInvalidArgument, errors.New("send a POST with the Content-Type application/json"))
	}
	if request.Header.Get("Content-Encoding")+request.Header.Get("Connect-Content-Encoding") != "" {
		return connect.NewError(connect.CodeInvalidArgument, errors.New("a request cannot be compressed, as that would hide its size"))
	}
	body, err := io.ReadAll(io.LimitReader(request.Body, maxMessageBytes+1))
	if len(body) > maxMessageBytes {
		return connect.NewError(connect.CodeResourceExhausted, fmt.Errorf("the request is larger than the limit of %d bytes", maxMessageBytes))
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// newCodec spells fields as `fracgpuctl -o json` does, and refuses one that it does not know.
func newCodec(types vanguard.TypeResolver) vanguard.Codec {
	codec := vanguard.NewJSONCodec(types)
	codec.MarshalOptions.UseProtoNames = true
	codec.UnmarshalOptions.DiscardUnknown = false
	return blamingCodec{codec}
}

// blamingCodec makes JSON that cannot be read the caller's fault. The library would give it the code "unknown".
type blamingCodec struct{ *vanguard.JSONCodec }

func (c blamingCodec) Unmarshal(data []byte, message proto.Message) error {
	if err := c.JSONCodec.Unmarshal(data, message); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	return nil
}
