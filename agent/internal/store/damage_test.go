package store

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/internal/share"
)

// used returns the file of a store in which leases have come and gone, and the ids of those that are left.
func used(t testing.TB) (content []byte, live []string) {
	dir := t.TempDir()
	s, _, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	for i := range 40 {
		now = now.Add(time.Minute)
		id := fmt.Sprintf("lease%02d", i)
		var changes record.Changes
		changes.PutLease(id, &record.Lease{ID: id, Created: now, Phase: "active", Draft: record.Draft{Spec: record.Spec{Share: share.Share{Cards: 1}}}})
		changes.History = []record.Event{{Time: now, Kind: record.EventGranted, Lease: id, Message: strings.Repeat("x", 300)}}
		live = append(live, id)
		if len(live) > 3 {
			changes.PutLease(live[0], nil)
			changes.History = append(changes.History, record.Event{Time: now, Kind: record.EventEnded, Lease: live[0]})
			live = live[1:]
		}
		if err := s.Commit(changes); err != nil {
			t.Fatal(err)
		}
	}
	s.Close()
	content, err = os.ReadFile(filepath.Join(dir, "state.db"))
	if err != nil {
		t.Fatal(err)
	}
	return content, live
}

func countHistory(t *testing.T, s *Store) (entries int, err error) {
	t.Helper()
	err = s.History(Filter{}, func(record.Event) bool {
		entries++
		return true
	})
	return entries, err
}

func TestNoDamagedPageLosesALeaseInSilence(t *testing.T) {
	whole, live := used(t)
	size := os.Getpagesize()
	garbage := rand.NewChaCha8([32]byte{})
	for _, how := range []string{"zeroes", "garbage", "garbage after its header"} {
		for page := range len(bytes.TrimRight(whole, "\x00"))/size + 1 {
			content := bytes.Clone(whole)
			switch damaged := content[page*size:][:size]; how {
			case "zeroes":
				clear(damaged)
			case "garbage":
				_, _ = garbage.Read(damaged)
			default:
				_, _ = garbage.Read(damaged[16:])
			}
			t.Run(fmt.Sprint("page ", page, " ", how), func(t *testing.T) { checkDamaged(t, content, live) })
		}
	}
}

func checkDamaged(t *testing.T, content []byte, live []string) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "state.db"), content, 0o600); err != nil {
		t.Fatal(err)
	}
	var report []string
	s, state, err := Open(dir)
	if err != nil {
		if report, err = Repair(dir); err != nil {
			t.Fatal(err)
		}
		if s, state, err = Open(dir); err != nil {
			t.Fatal(err)
		}
	}
	defer s.Close()
	for _, id := range live {
		kept := slices.ContainsFunc(state.Leases, func(lease record.Lease) bool { return lease.ID == id })
		if !kept && !strings.Contains(strings.Join(report, "\n"), "lost: lease "+id) {
			t.Errorf("lease %s is gone, and the report is %q", id, report)
		}
	}
	if len(state.Leases) > len(live) {
		t.Errorf("leases that had ended are back: %v", state.Leases)
	}
	entries, err := countHistory(t, s)
	if told := len(report) > 0 || len(s.Salvages()) > 0; err != nil || (entries < 77 && !told) {
		t.Errorf("%d entries are left, and nobody was told: %v", entries, err)
	}
}

func TestARepairBringsBackNoLeaseWhoseEndTheHistoryHasLost(t *testing.T) {
	content, live := used(t)
	content = bytes.ReplaceAll(content, []byte(`"kind":"ended","lease":"lease35"`), []byte(`"kind":"xxxxx","lease":"lease35"`))
	checkDamaged(t, withoutPage(content, 0), live)
}

// A commit that is cut short has written over the pages of the last but one, to which bbolt goes back when the last one's meta page is damaged.
func TestARepairAfterACommitThatWasCutShortKeepsEachLeaseAsItWas(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	s, _, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	now, live, metaSize := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC), map[string]int{}, 2*os.Getpagesize()
	var lastMetas []byte
	for attempt := range 120 {
		before, changes := maps.Clone(live), record.Changes{}
		for range 1 + random.IntN(3) {
			id := fmt.Sprintf("%06x", random.IntN(1<<24))
			if len(live) > 8 && random.IntN(4) > 0 {
				id = slices.Sorted(maps.Keys(live))[random.IntN(len(live))]
			}
			if _, isLive := live[id]; !isLive {
				changes.History = append(changes.History, record.Event{Time: now, Kind: record.EventGranted, Lease: id})
			} else if random.IntN(3) == 0 {
				delete(live, id)
				changes.PutLease(id, nil)
				changes.History = append(changes.History, record.Event{Time: now, Kind: record.EventEnded, Lease: id})
				continue
			}
			live[id] = attempt
			changes.PutLease(id, &record.Lease{ID: id, Key: strings.Repeat("k", 700), Created: now, Phase: "active", Attempt: attempt, Draft: record.Draft{Spec: record.Spec{Share: share.Share{Cards: 1}}}})
		}
		if err := s.Commit(changes); err != nil {
			t.Fatal(err)
		}
		content, _ := os.ReadFile(filepath.Join(dir, "state.db"))
		metas := bytes.Clone(content[:metaSize])
		for page := 0; page < 2 && lastMetas != nil; page++ {
			copy(content, lastMetas)
			clear(content[page*metaSize/2:][:metaSize/2])
			kept := map[string]record.Lease{}
			for _, lease := range repaired(t, content).Leases {
				kept[lease.ID] = lease
			}
			for id, version := range before {
				if _, stays := live[id]; stays && (kept[id].Attempt < version || kept[id].ID == "") {
					t.Fatalf("commit %d: lease %s was last written by commit %d, and is kept as %q of %d", attempt, id, version, kept[id].ID, kept[id].Attempt)
				}
			}
			for id := range kept {
				if _, wasLive := before[id]; !wasLive && changes.Leases[id] == nil {
					t.Fatalf("commit %d: lease %s had ended, and is back", attempt, id)
				}
			}
		}
		lastMetas = metas
	}
}

func repaired(t *testing.T, content []byte) record.State {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "state.db"), content, 0o600); err != nil {
		t.Fatal(err)
	}
	_, repairErr := Repair(dir)
	s, state, err := Open(dir)
	if err := errors.Join(repairErr, err); err != nil {
		t.Fatal(err)
	}
	s.Close()
	return state
}

func TestDamageUnderARunningDaemonIsSalvaged(t *testing.T) {
	content, _ := used(t)
	path := filepath.Join(t.TempDir(), "state.db")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	s, _, err := Open(filepath.Dir(path))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	offset := int64(0)
	for page := range slices.Chunk(content, os.Getpagesize()) {
		if bytes.Contains(page, []byte(`"lease":"lease15"`)) {
			_, _ = file.WriteAt(make([]byte, len(page)), offset)
		}
		offset += int64(len(page))
	}
	if _, err := countHistory(t, s); err == nil || len(s.Salvages()) == 0 {
		t.Fatalf("the damage went unnoticed: %v", err)
	}
	if entries, err := countHistory(t, s); err != nil || entries < 40 {
		t.Errorf("%d entries were saved: %v", entries, err)
	}
	if report := <-s.Salvages(); !strings.Contains(report, "are lost between") {
		t.Error(report)
	}
}

func TestAFloodOfRefusalsIsFolded(t *testing.T) {
	s, _, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	now := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	changes := record.Changes{History: []record.Event{{Time: now, Kind: record.EventEnded, Held: &record.Holding{}}}}
	for i := range 1000 {
		changes.History = append(changes.History,
			record.Event{Time: now, Kind: record.EventRefused, Owner: record.User{UID: 1}, Message: "always the same"},
			record.Event{Time: now, Kind: record.EventRefused, Owner: record.User{UID: 2}, Message: fmt.Sprint("different ", i)})
	}
	if err := s.Commit(changes); err != nil {
		t.Fatal(err)
	}
	entries, counts := map[int]int{}, map[int]int{}
	err = s.History(Filter{}, func(event record.Event) bool {
		entries[event.Owner.UID]++
		counts[event.Owner.UID] += max(event.Count, 1)
		return true
	})
	if err != nil || entries[0] != 1 || entries[1] != 1 || entries[2] != maxUnfolded+1 || counts[1] != 1000 || counts[2] != 1000 {
		t.Errorf("entries %v stand for %v: %v", entries, counts, err)
	}
}

func FuzzCarve(f *testing.F) {
	content, _ := used(f)
	f.Add(content[2*os.Getpagesize():][:3*os.Getpagesize()])
	f.Add([]byte(`{"time":{"id":"a"}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		found := carve(content)
		for _, lease := range found.leases {
			if !bytes.Contains(content, []byte(lease.ID)) {
				t.Errorf("the key %q is not in the file", lease.ID)
			}
		}
		entries := found.history
		if !strings.HasPrefix(entries.describe(), fmt.Sprint(len(entries), " entries")) {
			t.Error(entries.describe())
		}
	})
}

func TestARepairKeepsTheDatesThatWereNotCancelled(t *testing.T) {
	var commits []record.Changes
	now := time.Date(2027, 1, 5, 0, 0, 0, 0, time.UTC)
	commit := func(kind record.EventKind, about, id string, numbers ...int) {
		changes := record.Changes{Reservations: map[string]*record.Reservation{id: nil}, History: []record.Event{{Time: now, Kind: kind, Reservation: about}}}
		if len(numbers) > 0 {
			changes.Reservations[id] = &record.Reservation{ID: id, Seat: record.Spec{Share: share.Share{Cards: 1}}, Seats: 1, Each: 1, Rooms: [][]record.Kept{{{Allocation: record.Allocation{Card: "GPU-1"}}}}}
		}
		for _, number := range numbers {
			changes.Reservations[id].Dates = append(changes.Reservations[id].Dates, record.Date{Number: number, From: now.AddDate(0, 0, number), Until: now.AddDate(0, 0, number+1)})
		}
		commits = append(commits, changes)
	}
	commit(record.EventReserved, "course", "course", 1, 2, 3)
	commit(record.EventReserved, "talk", "talk", 1)
	commit(record.EventCancelled, "talk", "talk")
	commit(record.EventCancelled, "course.2", "course", 1, 3)
	content := fileAfter(t, commits...)
	clear(content[:2*os.Getpagesize()])
	if kept := repaired(t, content).Reservations; len(kept) != 1 || len(kept[0].Dates) != 2 || kept[0].Dates[1].Number != 3 {
		t.Errorf("these are kept: %+v", kept)
	}
}
