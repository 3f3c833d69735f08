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

// carved is a record that was found in the bytes of a file.
type carved[Record any] struct {
	key    []byte
	record Record
}

// carve finds the records of one type in a file, whatever state bbolt's tree is in.
//
// A key stands right before its value, and the checksum covers both. So whatever begins like the record's JSON and passes
// the checksum is a record. Freed pages are found too, and so old versions of a record and ones that have been deleted.
func carve[Record any](content []byte, firstField string, keyLength func(Record) int) []carved[Record] {
	start := fmt.Appendf(nil, `{%q:`, firstField)
	var found []carved[Record]
	for at := 0; ; at++ {
		skipped := bytes.Index(content[at:], start)
		if skipped < 0 {
			return found
		}
		at += skipped
		var one Record
		decoder := json.NewDecoder(bytes.NewReader(content[at:]))
		if decoder.Decode(&one) != nil {
			continue
		}
		valueAt := at - checksumSize
		keyAt := valueAt - keyLength(one)
		if keyAt >= 0 && verify(content[keyAt:valueAt], content[valueAt:at+int(decoder.InputOffset())]) == nil {
			found = append(found, carved[Record]{key: content[keyAt:valueAt], record: one})
		}
	}
}

func carveLeases(content []byte) []carved[record.Lease] {
	return carve(content, "id", func(lease record.Lease) int { return len(lease.ID) })
}

func carveCards(content []byte) []carved[record.Card] {
	return carve(content, "uuid", func(card record.Card) int { return len(card.UUID) })
}

// history is the entries that were found in a file, each once, in the order in which they were written.
type history []carved[record.Event]

func carveHistory(content []byte) history {
	found := carve(content, "time", func(record.Event) int { return keySize })
	slices.SortFunc(found, func(a, b carved[record.Event]) int {
		return cmp.Or(cmp.Compare(serialOf(a.key), serialOf(b.key)), cmp.Compare(b.record.Count, a.record.Count))
	})
	return slices.CompactFunc(found, func(a, b carved[record.Event]) bool { return serialOf(a.key) == serialOf(b.key) })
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
