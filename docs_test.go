package fracgpu

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("docs/*.md")
	for _, page := range append(pages, "README.md") {
		text, _ := os.ReadFile(page)
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

func TestThePackagedConfigurationIsTheManuals(t *testing.T) {
	page, _ := os.ReadFile("docs/configuration.md")
	packaged, _ := os.ReadFile("packaging/config.yaml")
	_, commented, _ := strings.Cut(string(packaged), "\n\n")
	if listing := regexp.MustCompile(`(?m)^#`).ReplaceAllString(commented, ""); !strings.Contains(string(page), "```yaml\n"+listing+"```") {
		t.Error("packaging/config.yaml is not the listing of docs/configuration.md, commented out")
	}
}
