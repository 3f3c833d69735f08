package ledger

import (
	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// NeedsSpending reports whether a budget has been set, and the ledger has not been told what was held before.
func (l *Ledger) NeedsSpending() bool { return l.spending == nil && l.config.Policy.HasBudgets() }

// Spent brings what the history knows of what has been held.
type Spent policy.Spending

func (spent Spent) apply(l *Ledger) { l.spending = policy.Spending(spent) }

// warnOfBudgets tells the owner of each lease once that a budget is running out. The history gets one entry for each budget and period.
func (l *Ledger) warnOfBudgets(entries []*entry) {
	if l.spending == nil {
		return
	}
	host := l.snapshot()
	for _, e := range entries {
		if !e.IsLive() || e.BudgetWarned {
			continue
		}
		for _, budget := range host.BudgetsOf(&e.Lease.Lease) {
			if !budget.IsLow() {
				continue
			}
			e.BudgetWarned = true
			e.Note = budget.String() + "; once it is used up, no lease is granted or renewed"
			l.tellOwner(e, e.processes(), e.Note)
			warning := e.event(record.EventBudgetWarning, e.Note)
			if key := budget.Whose + budget.Period; l.budgetsWarned[key].Equal(budget.Renews) {
				l.publish(warning)
			} else {
				l.budgetsWarned[key] = budget.Renews
				l.emit(warning)
			}
		}
	}
}

// Quotas returns the caps of a user and of their teams, with what counts against them.
func (l *Ledger) Quotas(user policy.Caller) []policy.Quota {
	host := l.snapshot()
	return host.Quotas(user.User, l.config.Policy.TeamsOf(user.Groups)...)
}
