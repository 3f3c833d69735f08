package ledger

import (
	"maps"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// Change is an input with which a caller changes a record. It is stored before it is applied, so one that fails has not happened.
type Change interface {
	Input
	// propose returns the records as applying the input will leave them. It changes nothing.
	propose(*Ledger) record.Changes
}

// Propose returns what must be stored before the change is applied at that same time. It is empty for one that will be refused.
func (l *Ledger) Propose(now time.Time, change Change) record.Changes {
	l.now = now
	return change.propose(l)
}

// NoteStored tells the ledger that a proposal is on disk, so that it is not written again.
func (l *Ledger) NoteStored(proposal record.Changes) {
	for id, stored := range proposal.Leases {
		l.byID[id].noteStored(stored)
	}
	maps.Copy(l.storedCards, proposal.Cards)
}

// proposeLease proposes a change to a copy of the lease's record.
func proposeLease(e *entry, change func(*record.Lease)) record.Changes {
	changed := e.record()
	change(&changed)
	var proposal record.Changes
	proposal.PutLease(e.ID, &changed)
	return proposal
}
