// Package cacheprom exports the Stats and load times of caches to Prometheus.
//
// Every metric begins with "cacheguard_" and has the label "cache". No label holds a key.
// Beside this package's source are alert rules (alerts.yml) and a Grafana dashboard
// (dashboard.json); docs/monitoring.md lists the metrics.
package cacheprom

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/internal/metrics"
)

const (
	prefix     = "cacheguard_"
	cacheLabel = "cache"
)

// Cache is a [cacheguard.Client] of any types.
type Cache = metrics.Cache

// Collector is a [prometheus.Collector] for any number of caches. It reads their Stats
// when it is scraped, so it adds nothing to a read. It is safe for concurrent use.
type Collector struct {
	caches metrics.Caches
	descs  []*prometheus.Desc // in the order of metrics.Of
	loads  *prometheus.HistogramVec
}

// New returns a collector with no caches. Register it once.
func New() *Collector {
	c := &Collector{loads: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "load_duration_seconds", Help: metrics.LoadHelp, Buckets: metrics.LoadBuckets(),
	}, []string{cacheLabel, "outcome"})}
	for _, m := range metrics.Of(cacheguard.Stats{}) {
		c.descs = append(c.descs, prometheus.NewDesc(prefix+m.Prometheus, m.Help, labels(cacheLabel, m.Label.Prometheus), nil))
	}
	return c
}

// Add exports the Stats of the caches. If a name is taken it adds none of them.
func (c *Collector) Add(caches ...Cache) error { return c.caches.Add(caches...) }

// Remove ends every series of the cache with the name. Close the cache first, or its guard
// will bring the histogram back.
func (c *Collector) Remove(name string) {
	c.caches.Remove(name)
	c.loads.DeletePartialMatch(prometheus.Labels{cacheLabel: metrics.LabelOf(name)})
}

// Guard returns a guard, for [cacheguard.WithGuard], that records the loads of the cache
// with the name in cacheguard_load_duration_seconds. Its label "outcome" is ok, error,
// timeout, canceled or refused.
func (c *Collector) Guard(name string) cacheguard.Guard {
	name = metrics.LabelOf(name)
	// rate() misses the first load of a series that did not begin at zero.
	c.loads.WithLabelValues(name, string(metrics.OK))
	return func(ctx context.Context, load func(context.Context) error) error {
		return metrics.Time(ctx, load, func(seconds float64, outcome metrics.Outcome, _ error) {
			c.loads.WithLabelValues(name, string(outcome)).Observe(seconds)
		})
	}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
	c.loads.Describe(out)
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	for name, cache := range c.caches.All() {
		for i, m := range metrics.Of(cache.Stats()) {
			kind := prometheus.GaugeValue
			if m.Kind == metrics.Counter {
				kind = prometheus.CounterValue
			}
			for _, s := range m.Series {
				out <- prometheus.MustNewConstMetric(c.descs[i], kind, float64(s.Value), labels(name, s.Label)...)
			}
		}
	}
	c.loads.Collect(out)
}

// labels lists the names or the values of a series' labels.
func labels(cache, own string) []string {
	if own == "" {
		return []string{cache}
	}
	return []string{cache, own}
}
