package lease

import (
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheManualDrawsEveryTransition(t *testing.T) {
	page, err := os.ReadFile("../../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	var drawn, inCode []string
	for _, match := range regexp.MustCompile(`(?m)^ +(\w+ --> \w+)`).FindAllSubmatch(page, -1) {
		drawn = append(drawn, string(match[1]))
	}
	for from, all := range transitions {
		for _, to := range all {
			inCode = append(inCode, string(from+" --> "+to))
		}
	}
	slices.Sort(drawn)
	slices.Sort(inCode)
	if diff := cmp.Diff(inCode, drawn); diff != "" {
		t.Error(diff)
	}
}
