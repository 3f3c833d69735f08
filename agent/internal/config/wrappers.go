package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/fracgpu/fracgpu/internal/yamlfile"
	"github.com/fracgpu/fracgpu/mig/layout"
)

// wrapper has the places where Helm's values and dcgm-exporter's own YAML keep the files that we read.
type wrapper struct {
	yamlfile.OtherKeys
	MIGManager    chartSection[map[string]string] `yaml:"migManager"`
	DCGMExporter  chartSection[string]            `yaml:"dcgmExporter"`
	CustomMetrics string                          `yaml:"customMetrics"`
	Metrics       struct {
		yamlfile.OtherKeys
		File   string `yaml:"file"`
		Fields []struct {
			Name string `yaml:"name" required:"true"`
			Type string `yaml:"prometheusType" required:"true"`
			Help string `yaml:"help"`
		} `yaml:"fields"`
	} `yaml:"metrics"`
}

// chartSection is one program's part of the GPU Operator's values.
type chartSection[Data any] struct {
	yamlfile.OtherKeys
	Config struct {
		yamlfile.OtherKeys
		Data Data `yaml:"data"`
	} `yaml:"config"`
}

// parseLayout reads mig-parted's file, bare or inside a ConfigMap or the GPU Operator's values.
func parseLayout(content []byte, name string) (layout.Layout, error) {
	entries, err := yamlfile.ConfigMapEntries(content)
	if err == nil && entries == nil {
		var values wrapper
		_, err = yamlfile.DecodeForeign(content, &values)
		entries = values.MIGManager.Config.Data
	}
	if err != nil {
		return layout.Layout{}, err
	}
	if len(entries) == 0 {
		return layout.Parse(content, name)
	}
	return parseEntry(entries, []string{"config.yaml"}, func(entry []byte) (layout.Layout, error) { return layout.Parse(entry, name) })
}

// wrapperKey matches a line that only a YAML or JSON file around the counters would have.
var wrapperKey = regexp.MustCompile(`(?im)^[\s{]*"?(kind|dcgmExporter|customMetrics|metrics)"?\s*:`)

// unwrapCounters reads the counters inside a ConfigMap, Helm's values, or dcgm-exporter's YAML.
func unwrapCounters(content []byte) ([]Counter, error) {
	entries, err := yamlfile.ConfigMapEntries(content)
	if err != nil {
		return nil, err
	}
	if entries != nil {
		return parseEntry(entries, []string{"dcgm-metrics.csv", "metrics"}, parseCSV)
	}
	var values wrapper
	if _, err := yamlfile.DecodeForeign(content, &values); err != nil {
		return nil, err
	}
	switch {
	case values.DCGMExporter.Config.Data != "":
		return parseEntry(map[string]string{"dcgmExporter.config.data": values.DCGMExporter.Config.Data}, nil, parseCSV)
	case values.CustomMetrics != "":
		return parseEntry(map[string]string{"customMetrics": values.CustomMetrics}, nil, parseCSV)
	case values.Metrics.File != "":
		return nil, fmt.Errorf("it only points to %s; name that file instead", values.Metrics.File)
	case len(values.Metrics.Fields) == 0:
		return nil, errors.New("it has no counters under dcgmExporter.config.data, customMetrics or metrics.fields")
	}
	var counters []Counter
	for i, field := range values.Metrics.Fields {
		if counters, err = addCounter(counters, Counter(field)); err != nil {
			return nil, fmt.Errorf("entry %d of metrics.fields: %w", i+1, err)
		}
	}
	return counters, nil
}

// parseEntry reads the only entry, or else the first that has one of the usual names.
func parseEntry[File any](entries map[string]string, usual []string, parse func([]byte) (File, error)) (File, error) {
	names := slices.Sorted(maps.Keys(entries))
	if len(names) == 1 {
		usual = names
	}
	for _, name := range usual {
		if entry, found := entries[name]; found {
			file, err := parse([]byte(entry))
			if err != nil {
				err = fmt.Errorf("inside %s: %w", name, err)
			}
			return file, err
		}
	}
	var nothing File
	return nothing, fmt.Errorf("none of its entries %q is named %s", names, usual[0])
}
