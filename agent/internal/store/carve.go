package store

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// carving is all records that were found in a file.
type carving struct {
	leases       []leaseVersion
	cards        []record.Card
	waiters      []record.Waiter
	jobs         []jobVersion
	tasks        []taskVersion
	reservations []record.Reservation
	history      history
}

// carve finds the records in a file, whatever state bbolt's tree is in.
//
// A key stands right before its value, and the checksum covers both. So a JSON object that passes the checksum under the key
// that it would have as some kind of record is such a record. Freed pages are found too, and so old versions and deleted records.
func carve(content []byte) carving {
	var found carving
	for at := 0; ; at++ {
		skipped := bytes.Index(content[at:], []byte(`{"`))
		if skipped < 0 {
			found.history = found.history.inOrder()
			return found
		}
		at += skipped
		var body json.RawMessage
		if json.NewDecoder(bytes.NewReader(content[at:])).Decode(&body) != nil || at < checksumSize {
			continue
		}
		before, value := content[:at-checksumSize], content[at-checksumSize:at+len(body)]
		isRecord := found.history.take(before, value) ||
			take(&found.leases, before, value, func(one leaseVersion) string { return one.ID }) ||
			take(&found.cards, before, value, func(one record.Card) string { return one.UUID }) ||
			take(&found.waiters, before, value, func(one record.Waiter) string { return one.ID }) ||
			take(&found.jobs, before, value, func(one jobVersion) string { return one.ID }) ||
			take(&found.reservations, before, value, func(one record.Reservation) string { return one.ID }) ||
			take(&found.tasks, before, value, func(one taskVersion) string { return one.ID })
		if isRecord {
			at += len(body) - 1
		}
	}
}

// take adds the value to the records if it is one of their type, whose key stands before it.
func take[Record any](records *[]Record, before, value []byte, keyOf func(Record) string) bool {
	one, err := unmarshal[Record](value[checksumSize:])
	key := []byte(keyOf(one))
	if err != nil || len(key) == 0 || !bytes.HasSuffix(before, key) || verify(key, value) != nil {
		return false
	}
	*records = append(*records, one)
	return true
}

// history is the entries that were found in a file, each once, in the order in which they were written.
type history []entry

type entry struct {
	key    []byte
	record record.Event
}

func (h *history) take(before, value []byte) bool {
	key := before[max(len(before)-keySize, 0):]
	event, err := decode[record.Event](key, value)
	if err != nil || len(key) != keySize || !bytes.HasPrefix(key, timeKey(event.Time)) {
		return false
	}
	*h = append(*h, entry{key: key, record: event})
	return true
}

func (h history) inOrder() history {
	slices.SortFunc(h, func(a, b entry) int {
		return cmp.Or(cmp.Compare(serialOf(a.key), serialOf(b.key)), cmp.Compare(b.record.Count, a.record.Count))
	})
	return slices.CompactFunc(h, func(a, b entry) bool { return serialOf(a.key) == serialOf(b.key) })
}

// describe says how much of the history was found, and where the serials show that some is missing.
func (h history) describe() string {
	missing := uint64(0)
	var from, to time.Time
	for i := 1; i < len(h); i++ {
		gap := serialOf(h[i].key) - serialOf(h[i-1].key) - 1
		if gap == 0 {
			continue
		}
		if missing == 0 {
			from = h[i-1].record.Time
		}
		missing += gap
		to = h[i].record.Time
	}
	text := fmt.Sprintf("%d entries of the history were saved", len(h))
	if len(h) > 0 {
		text += fmt.Sprintf(", from %s to %s", h[0].record.Time.Format(time.DateTime), h[len(h)-1].record.Time.Format(time.DateTime))
	}
	if missing > 0 {
		text += fmt.Sprintf(", and %d are lost between %s and %s", missing, from.Format(time.DateTime), to.Format(time.DateTime))
	}
	return text
}
