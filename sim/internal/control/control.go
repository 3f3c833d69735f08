// Package control is how the programs on a simulated host talk to the process that holds its hardware.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

// SocketPath is where the host listens, under its root.
const SocketPath = "sim/control.sock"

// AbstractAddress is where the host with that pid also listens, for a process that has lost its environment.
func AbstractAddress(pid int) string { return fmt.Sprintf("@fracgpu-sim/%d", pid) }

// Request has one field set.
type Request struct {
	State   bool          `json:",omitempty"`
	Inject  *Injection    `json:",omitempty"`
	Devices bool          `json:",omitempty"` // all of the host's
	View    *machine.View `json:",omitempty"` // the devices that CUDA shows
	StandIn []string      `json:",omitempty"` // the command line of a program that the host answers for
	Open    *Open         `json:",omitempty"`
	Change  *Change       `json:",omitempty"`
	CUDA    *CUDACall     `json:",omitempty"`
}

// Injection is a fault, or a change that someone other than fracgpud makes.
type Injection struct {
	Fault string
	Args  []string
	GPU   int // -1 for all
}

// Open creates a context for the caller, which lasts as long as the connection.
type Open struct {
	Device               string
	MemoryMiB            int
	Work                 machine.Work
	MPSClient, MPSServer bool
	Graphics, AlsoDraws  bool
	ForParent            bool // the context is the caller's parent's
}

// Change is about the connection's context. With no field set, it only asks how much memory that sees.
type Change struct {
	MemoryMiB      *int          `json:",omitempty"`
	Work           *machine.Work `json:",omitempty"`
	MoreManagedMiB int           `json:",omitempty"`
	Launch         bool          `json:",omitempty"`
	Destroy        bool          `json:",omitempty"`
}

// CUDACall is a call of CUDA's checkpoint API.
type CUDACall struct {
	Name    string // such as Lock, for cuCheckpointProcessLock
	PID     int
	Timeout time.Duration
}

// Device is one card or compute instance.
type Device struct {
	UUID, Name                string
	TotalMiB, FreeMiB         int
	Major, Minor              int // its compute capability
	ContextMiB                int
	Nodes                     []string
	OpenedByAll, KeepsClients bool // as in machine.Faults, like the next two
	SingleUserMPS, OtherMPSv3 bool
}

// Response answers a Request.
type Response struct {
	Error   string         `json:",omitempty"`
	State   *machine.State `json:",omitempty"`
	Output  string         `json:",omitempty"`
	Locked  *bool          `json:",omitempty"` // comes unasked, to a program whose work is locked or unlocked
	OffCard bool           `json:",omitempty"` // the program that asks for its memory is checkpointed
	Hang    bool           `json:",omitempty"`
	Devices []Device       `json:",omitempty"`
}

// Conn carries JSON values both ways.
type Conn struct {
	net.Conn
	decoder *json.Decoder
}

// Wrap returns the JSON view of a connection.
func Wrap(conn net.Conn) *Conn { return &Conn{conn, json.NewDecoder(conn)} }

// Send writes one value.
func (c *Conn) Send(value any) error { return json.NewEncoder(c.Conn).Encode(value) }

// Receive reads one value.
func (c *Conn) Receive(value any) error { return c.decoder.Decode(value) }

// Dial connects to the simulated host that this process runs on.
func Dial() (*Conn, error) {
	var addresses []string
	if root := os.Getenv("FRACGPU_ROOT"); root != "" {
		addresses = append(addresses, filepath.Join(root, SocketPath))
	}
	// A stand-in is run as <root>/usr/bin/NAME or as <root>/bin/NAME.
	addresses = append(addresses, filepath.Join(os.Args[0], "../../..", SocketPath), filepath.Join(os.Args[0], "../..", SocketPath))
	lineage, _ := proc.Lineage(os.Getppid())
	for _, ancestor := range lineage {
		addresses = append(addresses, AbstractAddress(ancestor.PID))
	}
	for _, address := range addresses {
		if conn, err := net.Dial("unix", address); err == nil {
			return Wrap(conn), nil
		}
	}
	return nil, errors.New("not on a simulated host; start one with `fracgpu-sim host`")
}

// Ask sends a request and returns its response.
func (c *Conn) Ask(request Request) (response Response, err error) {
	if err := errors.Join(c.Send(request), c.Receive(&response)); err != nil {
		return response, fmt.Errorf("the simulated host has gone: %w", err)
	}
	if response.Error != "" {
		return response, errors.New(response.Error)
	}
	return response, nil
}

// Ask makes one request of the host.
func Ask(request Request) (Response, error) {
	conn, err := Dial()
	if err != nil {
		return Response{}, err
	}
	defer conn.Close()
	return conn.Ask(request)
}
