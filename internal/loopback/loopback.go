// Package loopback reserves TCP ports for programs that will listen on them later.
//
// Asking the kernel for a free port and closing it is not enough: until the program listens, the kernel can give the port to any other.
// Keeping the port bound would shut out a program that does not set SO_REUSEADDR.
package loopback

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// The ports are above those that Linux gives out by default (ip_local_port_range).
// They are odd for a host that has widened that range, since outgoing connections take the even ones first.
const (
	firstPort = 61001
	lastPort  = 65535
	portCount = (lastPort-firstPort)/2 + 1
)

// Port is a port that was free when it was reserved. No process is given it by Reserve again until Release, or until this process ends.
type Port struct {
	Number int
	claim  net.PacketConn
}

// Reserve finds a free port.
func Reserve() (*Port, error) {
	for _, index := range rand.Perm(portCount) {
		port, err := reserveNumber(firstPort + 2*index)
		if !errors.Is(err, syscall.EADDRINUSE) {
			return port, err
		}
	}
	return nil, fmt.Errorf("no odd port from %d to %d is free", firstPort, lastPort)
}

func reserveNumber(number int) (*Port, error) {
	// An abstract socket's name is seen by all users that share the ports, and leaves nothing behind after a crash.
	claim, err := net.ListenPacket("unixgram", fmt.Sprint("@fracgpu-port-", number))
	if err != nil {
		return nil, err
	}
	if err := checkFree(number); err != nil {
		claim.Close()
		return nil, err
	}
	return &Port{Number: number, claim: claim}, nil
}

// checkFree binds as the most demanding program would: to all addresses, and without the SO_REUSEADDR of net.Listen, which overlooks closed connections.
func checkFree(number int) error {
	// A child that was forked meanwhile would keep the port bound until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(socket)
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: number})
}

// Address returns the port on 127.0.0.1.
func (p *Port) Address() string { return "127.0.0.1:" + strconv.Itoa(p.Number) }

// Release lets the port be reserved again.
func (p *Port) Release() { p.claim.Close() }
