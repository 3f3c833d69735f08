package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/fracgpu/fracgpu/systemd"
)

// greetingTimeout is how long a new connection has to say what it wants.
const greetingTimeout = 10 * time.Second

// Listen opens the socket to every local user. It takes the place of a dead daemon's socket, and of nothing else.
func Listen(path string) (net.Listener, error) {
	if activated, err := systemd.Listener(); activated != nil || err != nil {
		return activated, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode()&os.ModeSocket == 0 {
			return nil, fmt.Errorf("%s exists and is not a socket", path)
		}
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another fracgpud is already running on %s", path)
		}
		_ = os.Remove(path)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// Serve answers gRPC and JSON on the one socket, until ctx ends.
func (s *Server) Serve(ctx context.Context, socket net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	grpcConns, jsonConns := newQueue(ctx, socket), newQueue(ctx, socket)
	defer s.grpc.Stop()
	defer s.json.Close()
	defer cancel()
	context.AfterFunc(ctx, func() { socket.Close() })
	go func() { _ = s.grpc.Serve(grpcConns) }()
	go func() { _ = s.json.Serve(jsonConns) }()
	for {
		conn, err := socket.Accept()
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		case err != nil: // as when the daemon is out of descriptors
			slog.Warn("a connection was not accepted", "error", err)
			time.Sleep(time.Second)
		default:
			go s.route(conn, grpcConns, jsonConns)
		}
	}
}

// route tells the protocols apart by their first word. That of HTTP/2, which gRPC speaks, is no method of HTTP/1.
func (s *Server) route(accepted net.Conn, grpcConns, jsonConns queue) {
	const http2Greeting = "PRI "
	conn, err := identify(accepted, s.limits)
	if err != nil {
		accepted.Close()
		return
	}
	greeting := make([]byte, len(http2Greeting))
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	if _, err := io.ReadFull(conn, greeting); err != nil {
		conn.Close()
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	conn.unread = greeting
	if string(greeting) == http2Greeting {
		grpcConns.add(conn)
	} else {
		jsonConns.add(conn)
	}
}

// queue is a listener for the connections of one protocol.
type queue struct {
	conns   chan net.Conn
	ended   <-chan struct{}
	address net.Addr
}

func newQueue(ctx context.Context, socket net.Listener) queue {
	return queue{conns: make(chan net.Conn), ended: ctx.Done(), address: socket.Addr()}
}

func (q queue) add(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.ended:
		conn.Close()
	}
}

func (q queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.ended:
		return nil, net.ErrClosed
	}
}

func (q queue) Addr() net.Addr { return q.address }

// Close has nothing to do, since the queue ends with its context.
func (queue) Close() error { return nil }
