package slurm

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// job is what Slurm's controller knows of a job.
type job struct {
	// name is what scontrol takes. One task of an array has the array's own id, which would stand for all of them.
	name      string
	resources string
}

func runProgram(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return string(output), nil
}

// listJobs returns the unfinished jobs that squeue's filter selects, by id. It asks for no field that holds a user's free text.
func listJobs(ctx context.Context, filter string) (map[string]job, error) {
	output, err := runProgram(ctx, "squeue", "--noheader", "--all", "--format=%A %i %b", filter)
	if err != nil {
		return nil, err
	}
	jobs := map[string]job{}
	for line := range strings.Lines(output) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		if len(fields) != 3 {
			return nil, fmt.Errorf("cannot read squeue's line %.200q", line)
		}
		jobs[fields[0]] = job{name: fields[1], resources: fields[2]}
	}
	return jobs, nil
}

func findJob(ctx context.Context, id string) (job, error) {
	jobs, err := listJobs(ctx, "--jobs="+id)
	if err != nil {
		return job{}, err
	}
	found, known := jobs[id]
	if !known {
		return job{}, fmt.Errorf("squeue does not list job %s", id)
	}
	return found, nil
}

func requeue(ctx context.Context, j job) error {
	_, err := runProgram(ctx, "scontrol", "requeue", j.name)
	return err
}
