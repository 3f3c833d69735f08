package store

import (
	"bytes"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
)

// maxHistory keeps a flood of requests from filling the disk within the retention.
const maxHistory = 1_000_000

func timeKey(t time.Time) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(max(t.UnixMicro(), 0)))
}

// appendHistory keys each entry by its time and a serial, and drops a few that are too old, so that no commit is long.
func appendHistory(bucket *bolt.Bucket, changes ledger.Changes) error {
	bucket.FillPercent = 1 // it only grows at its end
	for _, notice := range changes.History {
		serial, err := bucket.NextSequence()
		if err == nil {
			err = put(bucket, binary.BigEndian.AppendUint64(timeKey(notice.Time), serial), notice)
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

// History visits the entries since a time, oldest first. Only those whose text holds the given text are decoded.
// It reads in short transactions, since a long one would hold up a commit that has to grow the file.
func (s *Store) History(since time.Time, text string, visit func(ledger.Notice)) error {
	for next := timeKey(since); next != nil; {
		err := s.db.View(func(tx *bolt.Tx) error {
			cursor := tx.Bucket(historyBucket).Cursor()
			key, value := cursor.Seek(next)
			for count := 0; key != nil && count < 1000; count++ {
				if bytes.Contains(value, []byte(text)) {
					notice, err := decode[ledger.Notice](key, value)
					if err != nil {
						return err
					}
					visit(notice)
				}
				key, value = cursor.Next()
			}
			next = bytes.Clone(key)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
