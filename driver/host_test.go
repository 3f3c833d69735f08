package driver

import (
	"errors"
	"strings"
	"testing"
)

func TestAnInstallThatWouldFillTheDiskIsBlocked(t *testing.T) {
	h := host{dir: t.TempDir()}
	if err := h.checkSpace(1 << 20); err != nil {
		t.Errorf("a small installer: %v", err)
	}
	var needsOperator blockedError
	if err := h.checkSpace(1 << 60); !errors.As(err, &needsOperator) || !strings.Contains(err.Error(), "free some space") {
		t.Errorf("one of an exbibyte: %v", err)
	}
}
