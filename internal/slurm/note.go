package slurm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// note is what the prolog tells a job's tasks. A prolog that fails drains the node, so it is the tasks that fail.
// Only root writes notes. An empty one means that the job asked for no share.
type note struct {
	Lease   string `json:"lease,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// notesDir is apart from the daemon's folder, which may go when the daemon stops.
func notesDir() string { return filepath.Join("/", os.Getenv("FRACGPU_ROOT"), "run/fracgpu-slurm") }

func writeNote(jobID string, n note) error {
	if err := os.MkdirAll(notesDir(), 0o755); err != nil {
		return err
	}
	// The daemon that runs the hooks may have any umask, and every user must be able to read.
	if err := os.Chmod(notesDir(), 0o755); err != nil {
		return err
	}
	content, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(notesDir(), jobID), content, 0o644, renameio.IgnoreUmask())
}

func readNote(jobID string) (note, error) {
	var n note
	content, err := os.ReadFile(filepath.Join(notesDir(), jobID))
	if err != nil {
		return n, fmt.Errorf("fracgpu's prolog has left no note for this job: %w", err)
	}
	return n, json.Unmarshal(content, &n)
}

func removeNote(jobID string) error {
	err := os.Remove(filepath.Join(notesDir(), jobID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
