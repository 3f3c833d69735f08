package loopback

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
)

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// The kernel draws a listener's port from about 7,000. So among this many, ports that were merely found free would meet about twenty times.
func TestAReservedPortIsGivenToNobodyElse(t *testing.T) {
	reserved := map[string]bool{}
	for range 300 {
		port := must(Reserve())
		defer port.Release()
		if reserved[port.Address()] {
			t.Errorf("%s is reserved twice", port.Address())
		}
		reserved[port.Address()] = true
	}
	for range 500 {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		defer listener.Close()
		if reserved[listener.Addr().String()] {
			t.Errorf("the kernel has given out %s", listener.Addr())
		}
	}
}

func TestAPortIsNotFreeWhileItHasAListenerOrAClosedConnection(t *testing.T) {
	port := must(Reserve())
	listener := must(net.Listen("tcp", port.Address()))
	port.Release()
	if _, err := reserveNumber(port.Number); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("beside a listener: %v", err)
	}
	client := must(net.Dial("tcp", port.Address()))
	must(listener.Accept()).Close() // the end that closes first stays in TIME_WAIT
	must(io.ReadAll(client))
	client.Close()
	listener.Close()
	if _, err := reserveNumber(port.Number); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("beside a closed connection: %v", err)
	}
}

func TestAReleasedPortCanBeReservedAgain(t *testing.T) {
	for range portCount + 1 {
		port, err := Reserve()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(port.Release) // keeps the garbage collector from closing what Release has not
		port.Release()
	}
}
