package shim

import (
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"sync"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// Delays is the model of how long the driver takes.
type Delays struct {
	Real   bool // else every call is instant
	Serial bool // the driver works on one card at a time
}

var realDelays = map[string]time.Duration{
	"nvmlGpuInstanceDestroy":                   time.Second,
	"nvmlDeviceCreateGpuInstance":              200 * time.Millisecond,
	"nvmlDeviceCreateGpuInstanceWithPlacement": 200 * time.Millisecond,
}

// Server answers the library's calls.
type Server struct {
	Machine *machine.Machine
	Delays  Delays

	working sync.Map // card index -> *sync.Mutex, held during a slow call
}

// Serve answers until the listener is closed.
func (s *Server) Serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go s.converse(conn)
	}
}

func (s *Server) converse(conn net.Conn) {
	defer conn.Close()
	peer, err := proc.Peer(conn)
	if err != nil {
		return
	}
	for {
		var request struct {
			Name [80]byte
			Args [6]uint64
		}
		if binary.Read(conn, binary.NativeEndian, &request) != nil {
			return
		}
		c := &call{
			Machine: s.Machine, conn: conn, args: request.Args, pid: int(peer.Pid),
			root: peer.Uid == 0 || int(peer.Uid) == os.Getuid(), // whoever runs the simulator is its root
		}
		name, _, _ := bytes.Cut(request.Name[:], []byte{0})
		if !c.finish(s.answer(string(name), c)) {
			return
		}
	}
}

func (s *Server) answer(name string, c *call) machine.Code {
	f, known := functions[name]
	if !known {
		return machine.NotSupported
	}
	s.Machine.Lock()
	s.Machine.Calls[name]++
	code := c.prepare(name, f)
	if forced, isForced := c.forcedAnswer(name); code == machine.Success && isForced {
		code = forced
	} else if code == machine.Success {
		code = f.answer(c)
	}
	s.Machine.Unlock()

	if delay := realDelays[name]; s.Delays.Real && delay > 0 && code == machine.Success {
		key := c.card.Index
		if s.Delays.Serial {
			key = 0
		}
		lock, _ := s.working.LoadOrStore(key, &sync.Mutex{})
		lock.(*sync.Mutex).Lock()
		defer lock.(*sync.Mutex).Unlock()
		time.Sleep(delay)
	}
	return code
}

// prepare resolves the call's handle and applies the faults of its card.
func (c *call) prepare(name string, f function) machine.Code {
	if c.Driver == "" {
		return machine.DriverNotLoaded
	}
	if f.on == 0 {
		return machine.Success
	}
	for {
		if !c.resolve(c.args[0], f.on) {
			return machine.InvalidArgument
		}
		hang := c.card.Faults.Hang
		if hang == nil {
			break
		}
		c.Unlock()
		<-hang
		c.Lock()
		if _, err := proc.Find(c.pid); err != nil {
			return machine.Unknown // a call does not outlive its process
		}
	}
	switch faults := &c.card.Faults; {
	case faults.Lost || faults.Unlisted:
		return machine.Lost
	case faults.Failures[name] > 0:
		faults.Failures[name]--
		return machine.Unknown
	case f.privileged && !c.root:
		return machine.NoPermission
	}
	return machine.Success
}

func (c *call) forcedAnswer(name string) (code machine.Code, isForced bool) {
	if c.card != nil {
		code, isForced = c.card.Faults.Answers[name]
	}
	return code, isForced
}

// Knows reports whether the library has a function of that name that takes a handle.
func Knows(name string) bool { return functions[name].on != 0 }
