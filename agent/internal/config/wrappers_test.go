package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

func TestCountersAreFoundInsideTheirWrappers(t *testing.T) {
	const found = "[{DCGM_FI_DEV_GPU_TEMP gauge Heat: in C}]"
	const csv = `"# Sensors\nDCGM_FI_DEV_GPU_TEMP, gauge, Heat: in C\n"`
	for content, want := range map[string]string{
		"kind: ConfigMap\ndata: {dcgm-metrics.csv: " + csv + ", notes: none}":                 found,
		"\ufeffapiVersion: v1\r\nKind: configmap\r\ndata: {ours.csv: " + csv + "}":            found,
		`{"kind": "ConfigMap", "data": {"metrics": ` + csv + `, "notes": ""}}`:                found,
		"driver: {enabled: false}\ndcgmExporter: {config: {create: true, data: " + csv + "}}": found,
		"customMetrics: " + csv: found,
		"version: 1\nmetrics: {fields: [{name: DCGM_FI_DEV_GPU_TEMP, prometheusType: Gauge, help: 'Heat: in C'}]}": found,
		"version: 1\nmetrics: {file: /etc/ours.csv}":                                                               "only points to /etc/ours.csv",
		"kind: ConfigMap\ndata: {a: x, b: y}":                                                                      `none of its entries ["a" "b"]`,
		"kind: ConfigMap\ndata: {a: 'DCGM_FI_DEV_GPU_TEMP, gage, Heat'}":                                           "inside a: line 1: the type of",
		"kind: ClusterPolicy":           "only a ConfigMap",
		"dcgmExporter: {enabled: true}": "it has no counters",
	} {
		if got := fmt.Sprint(ParseCounters([]byte(content))); !strings.Contains(got, want) {
			t.Errorf("%s\ngave %s, want %s", content, got, want)
		}
	}
}

func TestALayoutIsFoundInsideItsWrappersAndPicksBoards(t *testing.T) {
	for filter, want := range map[string]bool{
		`0x20B710DE`: true, `''`: true, `[]`: true, `'0x20b710de:0x153210de'`: true, `['0x20B210DE', '0x20B710DE:0x153210DE']`: true,
		`'0x20B710DE:0x159910DE'`: false, `'0x20B710DE:0x15321028'`: false, `'0x20B210DE:0x153210DE'`: false,
	} {
		bare := "{version: v1, mig-configs: {ours: [{device-filter: " + filter + ", devices: all, mig-enabled: false}]}}"
		for _, form := range []string{"%s", `{kind: ConfigMap, data: {config.yaml: "%s", notes: none}}`, `{migManager: {config: {create: true, data: {config.yaml: "%s"}}}, mig: {strategy: mixed}}`} {
			content := fmt.Sprintf(form, bare)
			parsed, err := parseLayout([]byte(content), "")
			if got := parsed.For(gpu.Card{PCIDevice: 0x20b7, PCISubsystem: 0x153210de}) != nil; err != nil || got != want {
				t.Errorf("%s\nmatches: %v, error: %v", content, got, err)
			}
		}
	}
}
