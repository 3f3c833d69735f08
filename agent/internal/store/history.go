package store

import (
	"bytes"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// maxHistory keeps a flood of requests from filling the disk within the retention.
const maxHistory = 1_000_000

func timeKey(t time.Time) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(max(t.UnixMicro(), 0)))
}

// appendHistory keys each entry by its time and a serial, and drops a few that are too old, so that no commit is long.
func appendHistory(bucket *bolt.Bucket, changes record.Changes) error {
	bucket.FillPercent = 1 // it only grows at its end
	for _, event := range changes.History {
		serial, err := bucket.NextSequence()
		if err == nil {
			err = put(bucket, binary.BigEndian.AppendUint64(timeKey(event.Time), serial), event)
		}
		if err != nil {
			return err
		}
	}
	for range 8 * len(changes.History) {
		key, _ := bucket.Cursor().First()
		if len(key) != 16 || (bytes.Compare(key, timeKey(changes.ForgetBefore)) >= 0 && bucket.Sequence()-binary.BigEndian.Uint64(key[8:]) < maxHistory) {
			return nil
		}
		if err := bucket.Delete(key); err != nil {
			return err
		}
	}
	return nil
}

// History visits the entries since a time, newest first, until visit returns false. Only those whose text holds the given text are decoded.
// It reads in short transactions, since a long one would hold up a commit that has to grow the file.
func (s *Store) History(since time.Time, text string, visit func(record.Event) bool) error {
	oldest, wanted := timeKey(since), []byte(text)
	for before := []byte{0xff}; before != nil; {
		err := s.db.View(func(tx *bolt.Tx) error {
			cursor := tx.Bucket(historyBucket).Cursor()
			step := cursor.Prev
			if key, _ := cursor.Seek(before); key == nil {
				step = cursor.Last
			}
			before = nil
			for count := 1; ; count, step = count+1, cursor.Prev {
				key, value := step()
				if bytes.Compare(key, oldest) < 0 {
					return nil
				}
				if bytes.Contains(value, wanted) {
					if event, err := decode[record.Event](key, value); err != nil || !visit(event) {
						return err
					}
				}
				if count == 1000 {
					before = bytes.Clone(key)
					return nil
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
