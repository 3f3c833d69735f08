package ledger

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fracgpu/fracgpu/agent/internal/order"
	"github.com/fracgpu/fracgpu/internal/gpu"
)

func TestEveryRequestIsAnsweredHoweverItsCardsFail(t *testing.T) {
	faults := []error{nil, gpu.ErrInUse, gpu.ErrNotSupported, gpu.ErrResetRequired, gpu.ErrNotFound, errors.New("unknown error")}
	rapid.Check(t, func(t *rapid.T) {
		models := rapid.SliceOfN(rapid.SampledFrom([]string{"A100", "A100", "L4"}), 1, 4).Draw(t, "cards")
		w := newWorld(t, "", models...)
		if warm := w.get(w.askFor(rapid.SampledFrom([]string{"1g.10gb", "whole"}).Draw(t, "earlier"))); warm.Refusal == nil {
			w.release(warm.Leases[0].ID)
			w.settle()
		}
		broken := map[string]error{}
		for _, c := range w.cards {
			for _, step := range []order.Order{order.SwitchMIG{}, order.Create{}, order.Destroy{}, order.Admit{}} {
				broken[fmt.Sprintf("%s %T", c.facts.UUID, step)] = rapid.SampledFrom(faults).Draw(t, "fault")
			}
		}
		ask := w.askFor(rapid.SampledFrom([]string{"1g.10gb", "7g.80gb", "4GiB", "whole"}).Draw(t, "share"))
		ask.Wait = rapid.Bool().Draw(t, "wait")
		w.apply(ask)
		patience := 3 * time.Second
		if ask.Wait {
			patience = 20 * time.Minute
		}
		fault := func(c *fakeCard) error { return broken[fmt.Sprintf("%s %T", c.facts.UUID, c.order)] }
		steps := w.passFailing(patience, fault)
		if _, answered := w.replies[ask.Ticket]; !answered {
			t.Fatalf("no answer; the queue is %+v", w.queue())
		}
		if steps > 100*len(w.cards) {
			t.Fatalf("%d steps were tried", steps)
		}
		w.passFailing(12*time.Hour, fault)
		if late := w.passFailing(time.Hour, fault); late > 0 {
			t.Fatalf("%d steps were tried long after the answer", late)
		}
	})
}
