package server

import (
	"context"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/proc"
)

type peerInfo struct {
	credentials.CommonAuthInfo
	caller  policy.Caller
	surplus bool // the connection is past its user's limit
}

func (peerInfo) AuthType() string { return "peercred" }

// peerConn is a connection whose caller is known.
type peerConn struct {
	net.Conn
	peer   peerInfo
	unread []byte // what was read to tell its protocol
}

func (c *peerConn) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(into)
	}
	count := copy(into, c.unread)
	c.unread = c.unread[count:]
	return count, nil
}

// identify takes the caller from the kernel. Nothing that a request says can change who it is from.
func identify(conn net.Conn, limits *limiter) (*peerConn, error) {
	ucred, err := proc.Peer(conn)
	if err != nil {
		return nil, err
	}
	gids, err := proc.PeerGroups(conn.(*net.UnixConn))
	if err != nil {
		return nil, err
	}
	uid := int(ucred.Uid)
	conn, surplus := limits.connect(uid, conn)
	if surplus {
		return &peerConn{Conn: conn, peer: peerInfo{caller: policy.Caller{User: record.User{UID: uid}}, surplus: true}}, nil
	}
	// The pid may have been reused since the peer connected; a process of another user is never taken for it.
	process, _ := proc.Find(int(ucred.Pid))
	if owner, err := process.UID(); err != nil || (owner != uid && uid != 0) {
		process = proc.Info{}
	}
	return &peerConn{Conn: conn, peer: peerInfo{caller: policy.Caller{
		User:     record.User{UID: uid, Name: proc.UserName(uid)},
		Groups:   groupsOf(uid, append(gids, ucred.Gid)),
		Process:  process.ID,
		Operator: uid == 0 || uid == os.Getuid(),
	}}}, nil
}

// peerCredentials hands gRPC the caller of a connection.
type peerCredentials struct {
	credentials.TransportCredentials
}

func (c peerCredentials) Clone() credentials.TransportCredentials { return c }

func (peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, conn.(*peerConn).peer, nil
}

// httpPeerKey is where the context of a call that came as JSON has its caller.
type httpPeerKey struct{}

// groupsOf returns the numbers and names of the groups that the process has, and of those
// that its account has: someone just added to a group need not log in again.
func groupsOf(uid int, gids []uint32) []string {
	var numbers []string
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		numbers, _ = account.GroupIds()
	}
	for _, gid := range gids {
		numbers = append(numbers, strconv.Itoa(int(gid)))
	}
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)
	groups := slices.Clone(numbers)
	for _, number := range numbers {
		if group, err := user.LookupGroupId(number); err == nil {
			groups = append(groups, group.Name)
		}
	}
	return groups
}

// findUser returns the user that has the name or the uid. A uid need have no account.
func findUser(text string) (policy.Caller, error) {
	if err := checkText("user", text); err != nil {
		return policy.Caller{}, err
	}
	number := strings.TrimSpace(text)
	if account, err := user.Lookup(number); err == nil {
		number = account.Uid
	}
	uid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return policy.Caller{}, invalid("this host has no user %q", text)
	}
	return policy.Caller{User: record.User{UID: int(uid), Name: proc.UserName(int(uid))}, Groups: groupsOf(int(uid), nil)}, nil
}

func callerOf(ctx context.Context) policy.Caller { return peerOf(ctx).caller }

func peerOf(ctx context.Context) peerInfo {
	if from, isHTTP := ctx.Value(httpPeerKey{}).(peerInfo); isHTTP {
		return from
	}
	from, _ := peer.FromContext(ctx)
	return from.AuthInfo.(peerInfo)
}
