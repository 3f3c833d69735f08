package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/proto"
)

// labelSet is sorted by name, and never changed. The series of one device share theirs, since making a copy for each would be half of a scrape's time.
type labelSet []*dto.LabelPair

func newLabelSet(labels ...string) labelSet { return labelSet{}.with(labels...) }

// with adds labels, which come as name, value, name, value. Of two with one name, the later stays.
func (s labelSet) with(labels ...string) labelSet {
	if len(labels) == 0 {
		return s
	}
	result := slices.Clone(s)
	for pair := range slices.Chunk(labels, 2) {
		label := &dto.LabelPair{Name: proto.String(pair[0]), Value: proto.String(strings.ToValidUTF8(pair[1], "?"))}
		at, found := slices.BinarySearchFunc(result, label, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
		if found {
			result[at] = label
		} else {
			result = slices.Insert(result, at, label)
		}
	}
	return result
}

// labelledMetric gives a metric a shared set of labels, which the library's own constructors would copy.
type labelledMetric struct {
	prometheus.Metric
	labels labelSet
}

func (m labelledMetric) Write(out *dto.Metric) error {
	err := m.Metric.Write(out)
	out.Label = m.labels
	return err
}

// emit sends one series.
func emit(out chan<- prometheus.Metric, name, help string, kind prometheus.ValueType, value float64, labels labelSet) {
	out <- labelledMetric{prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value), labels}
}
