package job

import (
	"github.com/fracgpu/fracgpu/agent/internal/live"
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// cancelUnknown ends the leases of a job or a task that the book lacks, and returns notFound if there are none.
// A repair of the state leaves such leases when it finds no record of a job whose tasks are running.
func cancelUnknown(s *live.State, caller policy.Caller, id string, notFound *refusal.Error) *refusal.Error {
	left := s.Leases.Where(func(e *live.Entry) bool {
		job, _ := record.SplitTaskID(e.Task)
		return job != "" && (job == id || e.Task == id)
	})
	if len(left) == 0 {
		return notFound
	}
	for _, e := range left {
		if refused := caller.CheckOwner(s.Config, &e.Lease.Lease); refused != nil {
			return refused
		}
	}
	end := caller.Cancels(s.Now)
	for _, e := range left {
		if e.IsLive() {
			s.End(e, end.Reason, end.Detail)
		}
	}
	return nil
}
