// Package cacheotel exports the Stats of caches as OpenTelemetry metrics, and their loads
// as a histogram and as spans.
//
// Every metric begins with "cacheguard." and has the attribute "cacheguard.cache.name". No
// attribute holds a key. docs/monitoring.md lists the metrics.
package cacheotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/internal/metrics"
)

// ScopeName is the instrumentation scope of the metrics and spans.
const ScopeName = "github.com/cacheguard/cacheguard/extra/cacheotel"

const (
	prefix                     = "cacheguard."
	cacheKey     attribute.Key = prefix + "cache.name"
	errorTypeKey attribute.Key = "error.type"
)

// Cache is a [cacheguard.Client] of any types.
type Cache = metrics.Cache

// Option configures [New].
type Option func(*providers)

type providers struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
}

// WithMeterProvider replaces the global meter provider, unless it is nil.
func WithMeterProvider(meters metric.MeterProvider) Option {
	return func(p *providers) { p.meters = meters }
}

// WithTracerProvider replaces the global tracer provider, unless it is nil.
func WithTracerProvider(tracers trace.TracerProvider) Option {
	return func(p *providers) { p.tracers = tracers }
}

// Telemetry instruments any number of caches. It reads their Stats when metrics are
// collected, so it adds nothing to a read. It is safe for concurrent use.
type Telemetry struct {
	caches       metrics.Caches
	instruments  []metric.Int64Observable // in the order of metrics.Of
	registration metric.Registration
	loads        metric.Float64Histogram
	tracer       trace.Tracer
}

// New makes the instruments, for no caches yet.
func New(opts ...Option) (*Telemetry, error) {
	var p providers
	for _, opt := range opts {
		opt(&p)
	}
	if p.meters == nil {
		p.meters = otel.GetMeterProvider()
	}
	if p.tracers == nil {
		p.tracers = otel.GetTracerProvider()
	}
	t := &Telemetry{tracer: p.tracers.Tracer(ScopeName)}
	if err := t.register(p.meters.Meter(ScopeName)); err != nil {
		return nil, fmt.Errorf("cacheotel: making the instruments: %w", err)
	}
	return t, nil
}

func (t *Telemetry) register(meter metric.Meter) (err error) {
	t.loads, err = meter.Float64Histogram(prefix+"load.duration",
		metric.WithUnit("s"), metric.WithDescription(metrics.LoadHelp), metric.WithExplicitBucketBoundaries(metrics.LoadBuckets()...))
	var all []metric.Observable
	for _, m := range metrics.Of(cacheguard.Stats{}) {
		instrument, refusal := newInstrument(meter, m)
		t.instruments, all, err = append(t.instruments, instrument), append(all, instrument), errors.Join(err, refusal)
	}
	if err == nil {
		t.registration, err = meter.RegisterCallback(t.observe, all...)
	}
	return err
}

func newInstrument(meter metric.Meter, m metrics.Metric) (metric.Int64Observable, error) {
	name, unit, help := prefix+m.OTel, metric.WithUnit(m.Unit), metric.WithDescription(m.Help)
	switch m.Kind {
	case metrics.Counter:
		return meter.Int64ObservableCounter(name, unit, help)
	case metrics.Level:
		return meter.Int64ObservableUpDownCounter(name, unit, help)
	default:
		return meter.Int64ObservableGauge(name, unit, help)
	}
}

func (t *Telemetry) observe(_ context.Context, observer metric.Observer) error {
	for name, cache := range t.caches.All() {
		for i, m := range metrics.Of(cache.Stats()) {
			for _, s := range m.Series {
				attrs := []attribute.KeyValue{cacheKey.String(name)}
				if s.Label != "" {
					attrs = append(attrs, attribute.String(prefix+m.Label.OTel, s.Label))
				}
				observer.ObserveInt64(t.instruments[i], s.Value, metric.WithAttributes(attrs...))
			}
		}
	}
	return nil
}

// Add exports the Stats of the caches. If a name is taken it adds none of them.
func (t *Telemetry) Add(caches ...Cache) error { return t.caches.Add(caches...) }

// Remove stops exporting the Stats of the cache with the name.
func (t *Telemetry) Remove(name string) { t.caches.Remove(name) }

// Close stops exporting the Stats of every cache. Guards go on working.
func (t *Telemetry) Close() error { return t.registration.Unregister() }

// Guard returns a guard, for [cacheguard.WithGuard], that records each load of the cache
// with the name in cacheguard.load.duration, and runs it in a span "load <name>". The span
// is a child of the caller that started the load, and may outlive it. A load that fails
// has "error.type": error, timeout, canceled or refused. An absent row is no failure.
func (t *Telemetry) Guard(name string) cacheguard.Guard {
	name = metrics.LabelOf(name)
	spanName, cache := "load "+name, cacheKey.String(name)
	return func(ctx context.Context, load func(context.Context) error) error {
		ctx, span := t.tracer.Start(ctx, spanName, trace.WithAttributes(cache))
		defer span.End()
		return metrics.Time(ctx, load, func(seconds float64, outcome metrics.Outcome, err error) {
			attrs := []attribute.KeyValue{cache}
			if err != nil {
				attrs = append(attrs, errorTypeKey.String(string(outcome)))
				span.SetAttributes(attrs...)
				span.SetStatus(codes.Error, err.Error())
			}
			t.loads.Record(ctx, seconds, metric.WithAttributes(attrs...))
		})
	}
}
