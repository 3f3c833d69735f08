package proc

import (
	"errors"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Peer asks the kernel who is at the other end of a Unix socket.
func Peer(conn net.Conn) (*unix.Ucred, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.New("not a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	var peer *unix.Ucred
	var optionErr error
	err = raw.Control(func(fd uintptr) {
		peer, optionErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(err, optionErr); err != nil {
		return nil, fmt.Errorf("reading the peer's credentials: %w", err)
	}
	return peer, nil
}

// PeerGroups returns the supplementary groups that the peer had when it connected.
func PeerGroups(conn *net.UnixConn) ([]uint32, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	groups := make([]uint32, 64)
	var errno unix.Errno
	for range 2 { // the first answer says how much room a longer list needs
		size := uint32(4 * len(groups))
		err = raw.Control(func(fd uintptr) {
			_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
				uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		})
		if err != nil {
			return nil, err
		}
		if errno == 0 {
			return groups[:size/4], nil
		}
		groups = make([]uint32, size/4+1)
	}
	return nil, fmt.Errorf("reading the peer's groups: %w", errno)
}
