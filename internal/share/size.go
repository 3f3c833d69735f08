package share

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const maxSizeMiB = 1 << 30

var (
	sizePattern  = regexp.MustCompile(`^([\d.,]+) ?([a-z]*)$`)
	bytesPerUnit = map[string]float64{
		"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
		"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
	}
)

// ParseSize reads a memory size such as 12GiB or 12G and rounds it up to MiB.
func ParseSize(text string) (int, error) {
	parts := sizePattern.FindStringSubmatch(fold(text))
	if parts == nil {
		return 0, errors.New("it is not a number with a unit, such as 12GiB")
	}
	unit, known := bytesPerUnit[strings.TrimSuffix(parts[2], "b")]
	if !known {
		return 0, fmt.Errorf("the unit must be MiB, GiB, MB or GB, not %q", parts[2])
	}
	number, err := parseDecimal(parts[1])
	if err != nil {
		return 0, err
	}
	mib := math.Ceil(number * unit / (1 << 20))
	switch {
	case mib < 1:
		return 0, errors.New("it must be more than zero")
	case mib > maxSizeMiB:
		return 0, errors.New("it is more than 1024TiB")
	}
	return int(mib), nil
}

// FormatSize words a size for people. It rounds down, so that asking for the result always fits.
func FormatSize(mib int) string {
	if mib < 1024 {
		return fmt.Sprintf("%dMiB", mib)
	}
	return strconv.FormatFloat(math.Floor(float64(mib)*100/1024)/100, 'f', -1, 64) + "GiB"
}

// Size is a memory size in MiB that reads itself from a file or a flag.
type Size int

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	mib, err := ParseSize(string(text))
	*s = Size(mib)
	return err
}
