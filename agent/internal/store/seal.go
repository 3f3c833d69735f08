package store

import (
	"errors"
	"fmt"
	"hash/fnv"

	bolt "go.etcd.io/bbolt"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

// A commit that is cut short has written over pages of the last but one. If bbolt goes back to that, a bucket can read without a fault and yet lack records.
// So each of these has a sum of its keys in place of its sequence number, which is 0 until it is first written in format 2.
var sealedBuckets = [][]byte{leaseBucket, cardBucket, waiterBucket, reservationBucket}

func sumOfKeys(bucket *bolt.Bucket) uint64 {
	sum, cursor := fnv.New64a(), bucket.Cursor()
	for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
		sum.Write(key)
	}
	return sum.Sum64()
}

func seal(tx *bolt.Tx, changes record.Changes) error {
	var errs []error
	for i, count := range []int{len(changes.Leases), len(changes.Cards), len(changes.Waiters), len(changes.Reservations)} {
		if count > 0 {
			bucket := tx.Bucket(sealedBuckets[i])
			errs = append(errs, bucket.SetSequence(sumOfKeys(bucket)))
		}
	}
	return errors.Join(errs...)
}

func checkSeals(tx *bolt.Tx) error {
	for _, name := range sealedBuckets {
		if bucket := tx.Bucket(name); bucket != nil && bucket.Sequence() != 0 && bucket.Sequence() != sumOfKeys(bucket) {
			return fmt.Errorf("its %s are not those that were written together", name)
		}
	}
	return nil
}
