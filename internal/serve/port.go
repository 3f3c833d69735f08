package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/fracgpu/fracgpu/internal/loopback"
	"github.com/fracgpu/fracgpu/internal/proc"
)

var (
	errNotListening = errors.New("nothing listens on its port")
	errStranger     = errors.New("a process that is not the command's listens on its port")
)

// port is where the command is to listen. Any user may take a free port, so nothing is sent before the listener is known to be the command's.
type port struct {
	*loopback.Port
	root  int // the command's pid
	known atomic.Pointer[descriptor]
}

// descriptor is a process's hold on a listening socket.
type descriptor struct{ path, target string }

func (d *descriptor) isOpen() bool {
	target, _ := os.Readlink(d.path)
	return target == d.target
}

// dial connects to the command. A socket that it has held both before and after has had the port in between.
func (p *port) dial(ctx context.Context) (net.Conn, error) {
	for range 3 {
		held := p.known.Load()
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.Address())
		if err != nil {
			return nil, fmt.Errorf("%w, %d", errNotListening, p.Number)
		}
		if held != nil && held.isOpen() {
			return conn, nil
		}
		conn.Close()
		if held, err = p.findListener(); err != nil {
			return nil, err
		}
		p.known.Store(held)
	}
	return nil, fmt.Errorf("%w for long, %d", errNotListening, p.Number)
}

// listeners returns the sockets that could take a connection to the port, as /proc names them.
func (p *port) listeners() (map[string]bool, error) {
	const listening = 0x0a
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	sockets, err := system.NetTCP() //nolint:staticcheck // netlink is quicker, but needs a kernel module that may be absent
	more, _ := system.NetTCP6()     //nolint:staticcheck // as above; a host may have no IPv6
	found := map[string]bool{}
	for _, socket := range append(sockets, more...) {
		if socket.St == listening && int(socket.LocalPort) == p.Number && (socket.LocalAddr.IsUnspecified() || socket.LocalAddr.Equal(net.IPv4(127, 0, 0, 1))) {
			found[fmt.Sprintf("socket:[%d]", socket.Inode)] = true
		}
	}
	return found, err
}

// findListener returns one of the port's listeners, if the command and its descendants hold them all.
func (p *port) findListener() (*descriptor, error) {
	unowned, err := p.listeners()
	table, tableErr := proc.ReadTable()
	if err := errors.Join(err, tableErr); err != nil {
		return nil, fmt.Errorf("%w that can be seen: %w", errNotListening, err)
	}
	pids := []int{p.root}
	for _, process := range table.Descendants(p.root) {
		pids = append(pids, process.PID)
	}
	var held *descriptor
	for _, pid := range pids {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range paths {
			if target, _ := os.Readlink(path); unowned[target] {
				delete(unowned, target)
				held = &descriptor{path: path, target: target}
			}
		}
	}
	// A socket that has been closed meanwhile may have been the command's.
	for target := range unowned {
		if still, _ := p.listeners(); still[target] {
			return nil, fmt.Errorf("%w, %d", errStranger, p.Number)
		}
	}
	if held == nil {
		return nil, fmt.Errorf("%w, %d", errNotListening, p.Number)
	}
	return held, nil
}
