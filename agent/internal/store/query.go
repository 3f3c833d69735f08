package store

import (
	"bytes"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// History visits the entries since a time, newest first, until visit returns false. Only those whose JSON holds the given text are decoded.
func (s *Store) History(since time.Time, text string, visit func(record.Event) bool) error {
	q := query{before: []byte{0xff}, oldest: timeKey(since), text: []byte(text), visit: visit}
	for q.before != nil {
		if err := s.use(func(db *bolt.DB) error { return db.View(q.readSome) }); err != nil {
			return err
		}
	}
	return nil
}

// query reads the history in short transactions, since a long one would hold up a commit that has to grow the file.
type query struct {
	before []byte // the key at which the last transaction stopped; nil once the query is over
	oldest []byte
	text   []byte
	visit  func(record.Event) bool
}

// position is a cursor with the entry that it is at. The key is nil when it has passed the first.
type position struct {
	cursor     *bolt.Cursor
	key, value []byte
}

func lastBefore(bucket *bolt.Bucket, before []byte) *position {
	p := &position{cursor: bucket.Cursor()}
	if key, _ := p.cursor.Seek(before); key == nil {
		p.key, p.value = p.cursor.Last()
	} else {
		p.key, p.value = p.cursor.Prev()
	}
	return p
}

func (q *query) readSome(tx *bolt.Tx) error {
	const perTransaction = 1000
	var positions []*position
	for _, bucket := range historyBuckets(tx) {
		positions = append(positions, lastBefore(bucket, q.before))
	}
	q.before = nil
	var last []byte
	for range perTransaction {
		newest := slices.MaxFunc(positions, func(a, b *position) int { return bytes.Compare(a.key, b.key) })
		if bytes.Compare(newest.key, q.oldest) < 0 {
			return nil
		}
		if bytes.Contains(newest.value, q.text) {
			event, err := decode[record.Event](newest.key, newest.value)
			if err != nil || !q.visit(event) {
				return err
			}
		}
		last = newest.key
		newest.key, newest.value = newest.cursor.Prev()
	}
	q.before = bytes.Clone(last)
	return nil
}
