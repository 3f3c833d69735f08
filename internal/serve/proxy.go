package serve

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// proxy passes requests to one command.
type proxy struct {
	httputil.ReverseProxy
	plain, grpc *http.Transport
}

// unsent marks an error that came before the command had any of the request.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

// passing is one try at a request.
type passing struct {
	http.ResponseWriter
	isUnsent bool
}

func (p *passing) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// body stays open for the next try, and tells whether there can be one.
type body struct {
	io.Reader
	isBegun atomic.Bool
}

func (b *body) Read(into []byte) (int, error) {
	b.isBegun.Store(true)
	return b.Reader.Read(into)
}

func newProxy(to *port, logger *log.Logger) *proxy {
	p := &proxy{plain: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := to.dial(ctx)
			if err != nil {
				return nil, unsent{err}
			}
			return conn, nil
		},
		DisableCompression: true, MaxIdleConnsPerHost: maxWaiting, ExpectContinueTimeout: time.Second,
		// Servers close an idle connection after as little as two seconds, and a request that crosses with that would be lost.
		IdleConnTimeout: time.Second,
	}}
	p.grpc = p.plain.Clone()
	p.grpc.Protocols = new(http.Protocols)
	p.grpc.Protocols.SetUnencryptedHTTP2(true)
	p.ReverseProxy = httputil.ReverseProxy{
		Transport: p, BufferPool: &buffers, ErrorLog: logger,
		FlushInterval: 20 * time.Millisecond, // for an answer of a known length; any other is passed on at once
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host, request.Out.URL.RawQuery = "http", to.Address(), request.In.URL.RawQuery
			request.Out.Header["X-Forwarded-For"] = request.In.Header["X-Forwarded-For"]
			request.SetXForwarded()
			// A proxy in front of this one knows better.
			for _, name := range []string{"Forwarded", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if given := request.In.Header[name]; given != nil {
					request.Out.Header[name] = given
				}
			}
		},
		ErrorHandler: func(w http.ResponseWriter, request *http.Request, err error) {
			if errors.As(err, new(unsent)) {
				w.(*passing).isUnsent = true
			} else if request.Context().Err() == nil {
				logger.Printf("%s %q: %v", request.Method, request.URL.Path, err)
				http.Error(w, "the service has broken off its answer", http.StatusBadGateway)
			}
		},
	}
	return p
}

// RoundTrip speaks HTTP/2 to the command only for gRPC, since most servers have no other use for it.
func (p *proxy) RoundTrip(request *http.Request) (*http.Response, error) {
	if kind := request.Header.Get("Content-Type"); kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+") {
		return p.grpc.RoundTrip(request)
	}
	return p.plain.RoundTrip(request)
}

func (p *proxy) closeIdle() {
	p.plain.CloseIdleConnections()
	p.grpc.CloseIdleConnections()
}

// pass has the command answer, or reports that it has not been given any of the request.
func (p *proxy) pass(w http.ResponseWriter, request *http.Request) (isUnsent bool) {
	try, content := &passing{ResponseWriter: w}, &body{Reader: request.Body}
	copied := *request
	if request.ContentLength != 0 {
		copied.Body = io.NopCloser(content)
	}
	p.ServeHTTP(try, &copied)
	if try.isUnsent && content.isBegun.Load() {
		http.Error(w, "the service has broken off the request", http.StatusBadGateway)
		return false
	}
	return try.isUnsent
}

type bufferPool struct{ pool sync.Pool }

const bufferSize = 32 << 10

var buffers = bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[bufferSize]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
