package mps

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/acl"
)

// Limits is what one lease may use of a server.
type Limits struct {
	Lease          string
	UID            int
	MemoryMiB      int
	ComputePercent int
}

// PipeVariable names the folder through which a client finds its daemon.
const PipeVariable = "CUDA_MPS_PIPE_DIRECTORY"

const namespacePrefix = "l_"

// Serves says why the daemon cannot take that user's clients.
func (d *Daemon) Serves(uid int) error {
	if d.SingleUser && uid != d.UID {
		return errors.New("this driver's MPS serves one user at a time, and another has it")
	}
	return nil
}

// OpenTo lets those users, and no others, reach the daemon.
func (d *Daemon) OpenTo(uids []int) error {
	return acl.Restrict(d.door(), acl.Read|acl.Write|acl.Enter, acl.Enter, uids)
}

// Admit prepares for a lease's clients, and returns the variables that make a process one.
// In v2 the variables are all that limits it. In v3 its namespace does, whatever its environment says.
func (d *Daemon) Admit(limits Limits) (map[string]string, error) {
	memory := fmt.Sprintf("%dM", limits.MemoryMiB)
	env := map[string]string{
		PipeVariable:                        d.pipes(),
		"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT":  d.Device + "=" + memory,
		"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": strconv.Itoa(limits.ComputePercent),
	}
	if !d.V3 {
		return env, nil
	}
	name, server := namespacePrefix+limits.Lease, "--server="+serverName
	// It exists already after an adoption. If it cannot be created, setting it fails too.
	_, createErr := d.ask(commandTimeout, "namespace", "create", name, server)
	if _, err := d.ask(commandTimeout, "namespace", "set", name, server,
		"--pinned-memory-limit="+memory, fmt.Sprint("--active-thread-percentage=", limits.ComputePercent)); err != nil {
		return nil, errors.Join(createErr, err)
	}
	env[PipeVariable] = filepath.Join(d.pipes(), serverName, name)
	return env, acl.Restrict(env[PipeVariable], acl.Read|acl.Write|acl.Enter, acl.Read|acl.Write|acl.Enter, []int{limits.UID})
}

// Dismiss removes the namespaces of all leases but those that stay.
func (d *Daemon) Dismiss(stays func(lease string) bool) {
	entries, _ := os.ReadDir(filepath.Join(d.pipes(), serverName))
	for _, entry := range entries {
		if lease, ours := strings.CutPrefix(entry.Name(), namespacePrefix); ours && d.V3 && !stays(lease) {
			// This fails while a client is left, and is tried again at the next change of tenants.
			_, _ = d.ask(commandTimeout, "namespace", "delete", entry.Name(), "--server="+serverName)
		}
	}
}

// Terminate takes a client's work off the card. Killing one that has work in flight can corrupt the others.
func (d *Daemon) Terminate(pid int) error {
	const patience = 10 * time.Second
	if d.V3 {
		_, err := d.ask(patience, "client", "terminate", strconv.Itoa(pid))
		return err
	}
	servers, err := d.ask(commandTimeout, "get_server_list")
	for server := range strings.FieldsSeq(servers) {
		_, terminateErr := d.ask(patience, "terminate_client", server, strconv.Itoa(pid))
		err = errors.Join(err, terminateErr)
	}
	return err
}
