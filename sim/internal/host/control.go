package host

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/sim/internal/control"
	"github.com/fracgpu/fracgpu/sim/internal/machine"
)

func (h *host) serveControl(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go h.converse(conn)
	}
}

// visitor is one program that is connected to the host.
type visitor struct {
	process proc.Info
	root    bool
	conn    *control.Conn
	context *machine.Context
}

func (h *host) converse(raw net.Conn) {
	defer raw.Close()
	peer, err := proc.Peer(raw)
	if err != nil {
		return
	}
	info, _ := proc.Find(int(peer.Pid))
	v := &visitor{process: info, root: peer.Uid == 0 || int(peer.Uid) == os.Getuid()}
	defer func() {
		h.Lock()
		defer h.Unlock()
		h.destroyContext(v)
	}()
	conn := control.Wrap(raw)
	v.conn = conn
	for {
		var request control.Request
		if conn.Receive(&request) != nil {
			return
		}
		response, err := h.answer(v, request)
		if err != nil {
			response.Error = err.Error()
		}
		if conn.Send(response) != nil {
			return
		}
	}
}

func (h *host) answer(v *visitor, request control.Request) (response control.Response, err error) {
	if request.Inject != nil {
		if !v.root {
			return response, errors.New("only the user who started the host may inject faults")
		}
		return response, h.inject(*request.Inject)
	}
	if request.CUDA != nil {
		result, state := h.callCUDA(v, *request.CUDA)
		return control.Response{Output: fmt.Sprintln(result, state)}, nil
	}
	h.Lock()
	defer h.Unlock()
	switch {
	case request.State:
		state := h.State()
		response.State = &state
	case request.Devices:
		response.Devices = describeAll(h.Devices())
	case request.View != nil:
		shown, err := h.Enumerate(*request.View)
		return control.Response{Devices: describeAll(shown)}, err
	case request.Change != nil && v.context != nil:
		return h.change(v, *request.Change)
	case len(request.StandIn) > 0 && v.root:
		return h.runStandIn(request.StandIn)
	case request.Open != nil:
		err = h.open(v, *request.Open)
	}
	return response, err
}

func describeAll(devices []machine.Device) []control.Device {
	var all []control.Device
	for _, device := range devices {
		faults := &device.Card.Faults
		total, reserved, _ := device.Memory()
		major, minor := device.Card.Architecture.ComputeCapability()
		contextMiB := device.Card.ContextMiB
		if device.Card.MIGEnabled {
			contextMiB = 0
		}
		all = append(all, control.Device{
			UUID: device.UUID(), Name: device.Name(), TotalMiB: total - reserved, Major: major, Minor: minor, Nodes: device.Nodes(), ContextMiB: contextMiB,
			OpenedByAll: faults.OpenedByAll, KeepsClients: faults.KeepsClients, SingleUserMPS: faults.SingleUserMPS, OtherMPSv3: faults.OtherMPSv3,
		})
	}
	return all
}

func (h *host) open(v *visitor, request control.Open) error {
	devices := h.Devices()
	i := slices.IndexFunc(devices, func(device machine.Device) bool { return device.UUID() == request.Device })
	if i < 0 {
		return machine.ErrNoDevice
	}
	owner := v.process
	if request.ForParent {
		owner, _ = proc.Find(owner.Parent)
	}
	context := &machine.Context{
		Device: devices[i], Process: owner.ID, Program: append(proc.Arguments(owner.PID), "")[0], MemoryMiB: request.MemoryMiB, Work: request.Work,
		MPSClient: request.MPSClient, MPSServer: request.MPSServer, Graphics: request.Graphics, AlsoDraws: request.AlsoDraws,
	}
	if err := context.Open(); err != nil {
		return err
	}
	v.context = context
	h.CUDAClients[owner.ID] = &machine.Client{Context: context, OnLock: func(locked bool) { _ = v.conn.Send(control.Response{Locked: &locked}) }}
	return nil
}

func (h *host) change(v *visitor, change control.Change) (response control.Response, err error) {
	context := v.context
	switch {
	case change.MemoryMiB != nil:
		err = context.Resize(*change.MemoryMiB)
	case change.MoreManagedMiB != 0:
		context.ManagedMiB += change.MoreManagedMiB
	case change.Launch:
		context.LaunchedAt = time.Now()
	case change.Work != nil:
		context.Work = *change.Work
	case change.Destroy && context.Card.Faults.KeepsClients:
		context.Remnant, context.MemoryMiB, context.ManagedMiB = true, 0, 0
	case change.Destroy:
		h.destroyContext(v)
	default:
		if client := h.CUDAClients[context.Process]; client != nil && client.State == machine.Checkpointed {
			return control.Response{OffCard: true}, nil
		}
		total, free := context.MemoryInfo()
		response.Devices = []control.Device{{TotalMiB: total, FreeMiB: free}}
	}
	return response, err
}

func (h *host) destroyContext(v *visitor) {
	if v.context == nil {
		return
	}
	v.context.Close()
	if client := h.CUDAClients[v.context.Process]; client != nil && client.Context == v.context {
		delete(h.CUDAClients, v.context.Process)
	}
	v.context = nil
}
