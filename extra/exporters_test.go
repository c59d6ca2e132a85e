package extra_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/cacheotel"
	"github.com/cacheguard/cacheguard/extra/cacheprom"
)

// An exporter is either package, and a way to read what it exports.
type exporter struct {
	methods
	// scrape returns each series as "name{label=value,...}". A histogram gives its count.
	scrape func() map[string]point
	// pick returns the first under Prometheus and the second under OpenTelemetry.
	pick func(prometheus, otel string) string
}

type methods interface {
	Add(caches ...cacheprom.Cache) error
	Remove(name string)
	Guard(name string) cacheguard.Guard
}

type point struct {
	value   float64
	counter bool
}

func eachExporter(t *testing.T, test func(*testing.T, exporter)) {
	t.Helper()
	t.Run("cacheprom", func(t *testing.T) { test(t, newPrometheus(t)) })
	t.Run("cacheotel", func(t *testing.T) { test(t, newOTel(t)) })
}

func newPrometheus(t *testing.T) exporter {
	t.Helper()
	collector, registry := cacheprom.New(), prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))
	scrape := func() map[string]point {
		families, err := registry.Gather()
		require.NoError(t, err)
		points := map[string]point{}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				var labels []string
				for _, label := range m.GetLabel() {
					labels = append(labels, label.GetName()+"="+label.GetValue())
				}
				value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
				points[family.GetName()+"{"+strings.Join(labels, ",")+"}"] = point{value, m.GetCounter() != nil}
			}
		}
		return points
	}
	return exporter{collector, scrape, func(name, _ string) string { return name }}
}

func newOTel(t *testing.T) exporter {
	t.Helper()
	reader := metric.NewManualReader()
	telemetry, err := cacheotel.New(cacheotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
	require.NoError(t, err)
	scrape := func() map[string]point {
		var collected metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &collected))
		points := map[string]point{}
		for _, scope := range collected.ScopeMetrics {
			for _, m := range scope.Metrics {
				addPoints(points, m)
			}
		}
		return points
	}
	return exporter{telemetry, scrape, func(_, name string) string { return name }}
}

func addPoints(points map[string]point, m metricdata.Metrics) {
	series := func(attrs attribute.Set) string {
		return m.Name + "{" + attrs.Encoded(attribute.DefaultEncoder()) + "}"
	}
	switch data := m.Data.(type) {
	case metricdata.Sum[int64]:
		for _, p := range data.DataPoints {
			points[series(p.Attributes)] = point{float64(p.Value), data.IsMonotonic}
		}
	case metricdata.Gauge[int64]:
		for _, p := range data.DataPoints {
			points[series(p.Attributes)] = point{value: float64(p.Value)}
		}
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			points[series(p.Attributes)] = point{value: float64(p.Count)}
		}
	}
}
