package host

import (
	"errors"
	"fmt"
	"net"
	"os"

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
	process  proc.Info
	root     bool
	conn     *control.Conn
	contexts []*machine.Context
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
		for _, context := range v.contexts {
			context.Close()
			delete(h.CUDAClients, context.Process)
		}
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
	case request.Visible != nil:
		for _, device := range h.Visible(request.Visible.Variable) {
			response.Devices = append(response.Devices, control.Device{
				UUID: device.UUID(), Nodes: device.Nodes(), SingleUserMPS: device.Card.Faults.SingleUserMPS, OtherMPSv3: device.Card.Faults.OtherMPSv3,
			})
		}
	case len(request.StandIn) > 0 && v.root:
		return h.runStandIn(request.StandIn)
	case request.Open != nil:
		err = h.open(v, *request.Open)
	}
	return response, err
}

func (h *host) open(v *visitor, request control.Open) error {
	devices := h.Visible(&request.Device)
	if len(devices) == 0 {
		return machine.ErrNoDevice
	}
	owner := v.process
	if request.ForParent {
		owner, _ = proc.Find(owner.Parent)
	}
	context := &machine.Context{
		Device: devices[0], Process: owner.ID, MemoryMiB: request.MemoryMiB, Busy: request.Busy,
		MPSClient: request.MPSClient, MPSServer: request.MPSServer, Graphics: request.Graphics,
	}
	if err := context.Open(); err != nil {
		return err
	}
	v.contexts = append(v.contexts, context)
	h.CUDAClients[owner.ID] = &machine.Client{Context: context, OnLock: func(locked bool) { _ = v.conn.Send(control.Response{Locked: &locked}) }}
	return nil
}
