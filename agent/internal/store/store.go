// Package store keeps the ledger's records on disk.
//
// The file is a bbolt database. The bucket "meta" holds the format number. In the other
// buckets each value is a CRC-32 and then JSON, since bbolt does not notice a damaged value.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/fracgpu/fracgpu/agent/internal/record"
)

const format = 2

var (
	metaBucket        = []byte("meta")
	leaseBucket       = []byte("leases")
	cardBucket        = []byte("cards")
	waiterBucket      = []byte("waiters") // this and the next three are made when they are first written to
	jobBucket         = []byte("jobs")
	taskBucket        = []byte("tasks")
	reservationBucket = []byte("reservations")
	historyBucket     = []byte("history")
	repeatsBucket     = []byte("repeats") // the part of the history that a caller can make without limit
	formatKey         = []byte("format")
)

// Store is the open state. Only one process can have it.
type Store struct {
	path     string
	lock     *os.File
	salvages chan string

	replacing sync.RWMutex // held for writing while db is replaced
	db        *bolt.DB
}

// Open takes the state in dir, which it creates if need be, and returns what it holds.
// A file that is of a newer format, or whose leases may be damaged, is not written to. Damage to the rest is mended: see Salvages.
func Open(dir string) (*Store, record.State, error) {
	s, err := lock(dir)
	if err != nil {
		return nil, record.State{}, err
	}
	state, err := s.open()
	if err != nil {
		s.lock.Close()
		return nil, record.State{}, err
	}
	return s, state, nil
}

func lock(dir string) (*Store, error) {
	file, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	return &Store{path: filepath.Join(dir, "state.db"), lock: file, salvages: make(chan string, 1)}, nil
}

func (s *Store) open() (record.State, error) {
	if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
		if err := s.replaceFile(record.State{}, nil); err != nil {
			return record.State{}, fmt.Errorf("creating %s: %w", s.path, err)
		}
	}
	state, err := readState(s.path)
	if err != nil {
		return record.State{}, s.explain(err)
	}
	if damage := checkRest(s.path); damage != nil {
		if err := s.salvageHistory(state, damage); err != nil {
			return record.State{}, err
		}
	}
	s.db, err = bolt.Open(s.path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return record.State{}, fmt.Errorf("opening %s: %w", s.path, err)
	}
	if err := s.migrate(state); err != nil {
		s.db.Close()
		return record.State{}, fmt.Errorf("%s cannot be brought to format %d, and was left as it is: %w", s.path, format, err)
	}
	state.LastSeen = s.lastSeen()
	return state, nil
}

// explain says what to do about a file whose leases cannot be read.
func (s *Store) explain(err error) error {
	switch {
	case errors.As(err, new(newerError)):
		return fmt.Errorf("%s %w; it was left as it is: run the newer fracgpud that wrote it", s.path, err)
	case errors.Is(err, fs.ErrPermission):
		return err
	default:
		return fmt.Errorf("%s is damaged (%w); it was left as it is, and running work goes on: run `fracgpud --repair`", s.path, err)
	}
}

// Salvages tells of each time that a damaged history has been replaced by what could be read of it.
func (s *Store) Salvages() <-chan string { return s.salvages }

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

// Commit writes the changes, all or none, and returns when they are on disk.
func (s *Store) Commit(changes record.Changes) error {
	write := func(db *bolt.DB) error {
		return db.Update(func(tx *bolt.Tx) error {
			if err := putRecords(tx, changes); err != nil {
				return err
			}
			return appendHistory(tx, changes)
		})
	}
	err := s.use(write)
	if errors.Is(err, errSalvaged) {
		return s.use(write)
	}
	return err
}

func putRecords(tx *bolt.Tx, changes record.Changes) error {
	leases := versionsOf(changes.Leases, func(lease record.Lease) leaseVersion { return leaseVersion{lease, tx.ID()} })
	jobs := versionsOf(changes.Jobs, func(job record.Job) jobVersion { return jobVersion{job, tx.ID()} })
	tasks := versionsOf(changes.Tasks, func(task record.Task) taskVersion { return taskVersion{task, tx.ID()} })
	errs := []error{
		putOrDelete(tx, leaseBucket, leases),
		putOrDelete(tx, waiterBucket, changes.Waiters),
		putOrDelete(tx, jobBucket, jobs),
		putOrDelete(tx, taskBucket, tasks),
		putOrDelete(tx, reservationBucket, changes.Reservations),
	}
	for uuid, card := range changes.Cards {
		errs = append(errs, put(tx.Bucket(cardBucket), []byte(uuid), card))
	}
	return errors.Join(append(errs, seal(tx, changes))...)
}

func putOrDelete[Record any](tx *bolt.Tx, name []byte, records map[string]*Record) error {
	if len(records) == 0 {
		return nil
	}
	bucket, err := tx.CreateBucketIfNotExists(name)
	if err != nil {
		return err
	}
	// bbolt takes time in the square of their number for many keys out of order.
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if records[key] == nil {
			err = bucket.Delete([]byte(key))
		} else {
			err = put(bucket, []byte(key), records[key])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errSalvaged = errors.New("the history was damaged, and what could be read of it has been saved; ask again")

// use runs work on the open file. If that runs into damage that has come since the start, the file is salvaged.
func (s *Store) use(work func(*bolt.DB) error) error {
	s.replacing.RLock()
	db := s.db
	err := guard(func() error { return work(db) })
	s.replacing.RUnlock()
	if !errors.As(err, new(damageError)) {
		return err
	}
	s.replacing.Lock()
	defer s.replacing.Unlock()
	if s.db != db {
		return errSalvaged // by another goroutine
	}
	var state record.State
	readErr := guard(func() error {
		return db.View(func(tx *bolt.Tx) (err error) {
			state, err = stateIn(tx)
			return err
		})
	})
	if readErr != nil {
		return s.explain(readErr)
	}
	if err := s.salvageHistory(state, err); err != nil {
		return err
	}
	_ = db.Close()
	fresh, err := bolt.Open(s.path, 0o600, &bolt.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	s.db = fresh
	return errSalvaged
}

// Close lets another daemon have the state.
func (s *Store) Close() error {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	return errors.Join(s.db.Close(), s.lock.Close())
}
