// Package store keeps the ledger's records on disk.
//
// The file is a bbolt database. The bucket "meta" holds the format number. In the other
// buckets each value is a CRC-32 and then JSON, since bbolt does not event a damaged value.
package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

const format = 1

var (
	metaBucket    = []byte("meta")
	leaseBucket   = []byte("leases")
	cardBucket    = []byte("cards")
	historyBucket = []byte("history")
	formatKey     = []byte("format")
)

// Store is the open state. Only one process can have it.
type Store struct {
	db   *bolt.DB
	lock *os.File
}

// Open takes the state in dir, which it creates if need be, and returns what it holds.
// A file that is damaged or of a newer format is not written to.
func Open(dir string) (_ *Store, _ record.State, err error) {
	lock, err := lockDir(dir)
	if err != nil {
		return nil, record.State{}, err
	}
	defer func() {
		if err != nil {
			lock.Close()
		}
	}()
	path := filepath.Join(dir, "state.db")
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path, lock); err != nil {
			return nil, record.State{}, fmt.Errorf("creating %s: %w", path, err)
		}
	}
	stored, err := read(path)
	if err != nil {
		return nil, record.State{}, err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return nil, record.State{}, fmt.Errorf("opening %s: %w", path, err)
	}
	return &Store{db: db, lock: lock}, stored, nil
}

func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("creating the state folder: %w", err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the state folder: %w", err)
	}
	// A daemon that has just been killed takes a moment to let go.
	for deadline := time.Now().Add(time.Second); ; time.Sleep(20 * time.Millisecond) {
		if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return lock, nil
		}
		if time.Now().After(deadline) {
			lock.Close()
			return nil, fmt.Errorf("another fracgpud is already running on the state in %s (%w)", dir, err)
		}
	}
}

// create builds the file beside its place and renames it, so that a file in the place is always whole.
func create(path string, dir *os.File) error {
	draft := path + ".new"
	_ = os.Remove(draft)
	db, err := bolt.Open(draft, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{metaBucket, leaseBucket, cardBucket, historyBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(format)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return dir.Sync()
}

type newerError int

func (e newerError) Error() string {
	return fmt.Sprintf("has format %d, which is newer than this fracgpud knows (%d)", int(e), format)
}

func read(path string) (record.State, error) {
	stored, err := readGuarded(path)
	var newer newerError
	switch {
	case err == nil:
		return stored, nil
	case errors.As(err, &newer):
		return stored, fmt.Errorf("%s %w; it was left as it is: run the newer fracgpud that wrote it", path, err)
	case errors.Is(err, fs.ErrPermission):
		return stored, err
	}
	return stored, fmt.Errorf("%s is damaged (%w); it was left as it is: restore it, or move it away to start "+
		"with no leases (running work and its instances are then left alone)", path, err)
}

// readGuarded opens the file read-only. bbolt panics or faults on many kinds of damage.
func readGuarded(path string) (stored record.State, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return stored, err
	} else if info.Size() == 0 {
		return stored, errors.New("it is empty")
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second, PreLoadFreelist: true})
	if err != nil {
		return stored, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) (err error) {
		if tx.Size() > info.Size() {
			return errors.New("it is cut short")
		}
		if err := checkFormat(tx); err != nil {
			return err
		}
		stored.Leases, err = readAll[record.Lease](tx, leaseBucket)
		if err != nil {
			return err
		}
		stored.Cards, err = readAll[record.Card](tx, cardBucket)
		if err != nil {
			return err
		}
		if tx.Bucket(historyBucket) == nil {
			return errors.New("it has no history")
		}
		return stored.Check()
	})
	return stored, err
}

func checkFormat(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errors.New("it has no format number")
	}
	found, err := strconv.Atoi(string(meta.Get(formatKey)))
	if err != nil || found < 1 {
		return errors.New("it has no format number")
	} else if found > format {
		return newerError(found)
	}
	return nil
}

func readAll[Record any](tx *bolt.Tx, name []byte) ([]Record, error) {
	bucket := tx.Bucket(name)
	if bucket == nil {
		return nil, fmt.Errorf("it has no %s", name)
	}
	var records []Record
	err := bucket.ForEach(func(key, value []byte) error {
		record, err := decode[Record](key, value)
		records = append(records, record)
		return err
	})
	return records, err
}

func checksum(key, body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, body)
}

func decode[Record any](key, value []byte) (record Record, err error) {
	if len(value) < 4 || binary.BigEndian.Uint32(value) != checksum(key, value[4:]) {
		return record, fmt.Errorf("record %.64q fails its checksum", key)
	}
	err = json.Unmarshal(value[4:], &record)
	return record, err
}

func put(bucket *bolt.Bucket, key []byte, record any) error {
	body, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return bucket.Put(key, append(binary.BigEndian.AppendUint32(nil, checksum(key, body)), body...))
}

// Commit writes the changes, all or none, and returns when they are on disk.
func (s *Store) Commit(changes record.Changes) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		var errs []error
		for id, lease := range changes.Leases {
			if lease == nil {
				errs = append(errs, tx.Bucket(leaseBucket).Delete([]byte(id)))
			} else {
				errs = append(errs, put(tx.Bucket(leaseBucket), []byte(id), lease))
			}
		}
		for uuid, card := range changes.Cards {
			errs = append(errs, put(tx.Bucket(cardBucket), []byte(uuid), card))
		}
		return errors.Join(append(errs, appendHistory(tx.Bucket(historyBucket), changes))...)
	})
}

// Close lets another daemon have the state.
func (s *Store) Close() error { return errors.Join(s.db.Close(), s.lock.Close()) }
