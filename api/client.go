// Package api is the Go client of fracgpud.
//
//	client, err := api.Dial("")
//	if err != nil { ... }
//	defer client.Close()
//	granted, err := client.CreateLease(ctx, &fracgpuv1.CreateLeaseRequest{Share: "3g.40gb"})
//	if api.Reason(err) == "NO_ROOM" { ... }
package api

import (
	"cmp"
	"context"
	"net"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/hostpath"
)

// Client is a connection to the daemon. It is safe for concurrent use, and reconnects by itself.
type Client struct {
	fracgpuv1.LeaseServiceClient
	fracgpuv1.JobServiceClient
	conn *grpc.ClientConn
}

// Dial returns a client of the daemon at that socket. It connects on the first call.
// An empty path means $FRACGPU_SOCKET, or else /run/fracgpu/fracgpu.sock.
func Dial(socket string) (*Client, error) {
	socket = cmp.Or(socket, hostpath.ClientSocket())
	// The path stays out of the target, which is a URL and would mangle "%" and "#".
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(256<<20)), // a long queue or history passes the usual 4 MiB
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}))
	if err != nil {
		return nil, err
	}
	return &Client{LeaseServiceClient: fracgpuv1.NewLeaseServiceClient(conn), JobServiceClient: fracgpuv1.NewJobServiceClient(conn), conn: conn}, nil
}

// Close ends the connection. Leases outlive it.
func (c *Client) Close() error { return c.conn.Close() }

// Reason returns the machine-readable reason of a refusal, such as "NO_ROOM", or "" for any other error.
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}
