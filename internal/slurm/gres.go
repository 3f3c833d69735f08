// Package slurm gives Slurm's jobs their shares. It holds what runs in Slurm's hooks, and is an ordinary client of fracgpud.
package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/internal/share"
)

// The generic resources (GRES) that stand for a share. Slurm only counts them.
const (
	sliceResource  = "slice"  // its type is a share, such as 1g.10gb or whole
	memoryResource = "gpumem" // a soft share; its count is in bytes, and its type is the isolation
)

// Slurm has written a resource as gres:NAME:TYPE:COUNT, and later with gres/ and with =COUNT.
var resourcePattern = regexp.MustCompile(`^(?:gres[:/])?([^:=]+)(?::([^:=]+))??(?:[:=](\d+)([KkMmGgTtPp]?))?$`)

// want is the share that a job has asked for. The zero value is none.
type want struct {
	share     string
	count     int32
	isolation string
}

// parseResources reads a job's resources for each node, as squeue prints them.
func parseResources(list string) (want, error) {
	var found want
	for resource := range strings.SplitSeq(list, ",") {
		next, err := parseResource(resource)
		switch {
		case err != nil:
			return want{}, fmt.Errorf("cannot read --gres %.80q: %w", resource, err)
		case next == want{}:
		case found != want{}:
			return want{}, fmt.Errorf("--gres %.200q asks for two kinds of share, and a job can have one", list)
		default:
			found = next
		}
	}
	return found, nil
}

func parseResource(resource string) (want, error) {
	parts := resourcePattern.FindStringSubmatch(resource)
	if parts == nil || parts[1] != sliceResource && parts[1] != memoryResource {
		return want{}, nil
	}
	name, kind := parts[1], parts[2]
	count := parseCount(parts[3], parts[4])
	const mebibyte = 1 << 20
	var wanted want
	switch {
	case count == 0:
		return want{}, nil
	case name == memoryResource && count < mebibyte:
		return want{}, errors.New("its count is in bytes; give a unit, as in gpumem:6G")
	case name == memoryResource:
		wanted = want{share: fmt.Sprintf("%.0fMiB", math.Ceil(count/mebibyte)), count: 1, isolation: cmp.Or(kind, "mps")}
	case kind == "":
		return want{}, errors.New("name the profile, as in slice:1g.10gb:1")
	case count > math.MaxInt32:
		return want{}, errors.New("its count is too large")
	default:
		wanted = want{share: kind, count: int32(count)}
	}
	_, err := share.Parse(wanted.share)
	return wanted, err
}

// parseCount reads a count as Slurm does: none means 1, and each unit is 1,024 of the one before.
func parseCount(digits, unit string) float64 {
	if digits == "" {
		return 1
	}
	count, _ := strconv.ParseFloat(digits, 64) // too many digits give infinity, which is refused as too large
	if unit == "" {
		return count
	}
	return count * math.Pow(1024, float64(1+strings.Index("KMGTP", strings.ToUpper(unit))))
}
