package cacheotel_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/cachetest"
	"github.com/cacheguard/cacheguard/extra/cacheotel"
)

func tracedCache(t *testing.T) (*cacheguard.Client[int, string], trace.Tracer, *tracetest.SpanRecorder) {
	t.Helper()
	spans := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	telemetry, err := cacheotel.New(cacheotel.WithTracerProvider(tracers))
	require.NoError(t, err)
	return cachetest.New[int, string](t, cacheguard.WithGuard(telemetry.Guard("product"))), tracers.Tracer("test"), spans
}

func TestALoadIsASpanBetweenTheCallerAndTheLoader(t *testing.T) {
	cache, tracer, spans := tracedCache(t)
	ctx, request := tracer.Start(t.Context(), "request")
	defer request.End()
	var inLoader trace.SpanContext
	for range 2 {
		_, err := cache.Get(ctx, 1, func(ctx context.Context, _ int) (string, error) {
			inLoader = trace.SpanContextFromContext(ctx)
			return "teapot", nil
		})
		require.NoError(t, err)
	}

	require.Len(t, spans.Ended(), 1, "a hit has no span")
	load := spans.Ended()[0]
	assert.Equal(t, "load product", load.Name())
	assert.Equal(t, request.SpanContext(), load.Parent())
	assert.Equal(t, load.SpanContext(), inLoader)
	assert.Equal(t, []attribute.KeyValue{attribute.String("cacheguard.cache.name", "product")}, load.Attributes())
}

func TestAFailureMarksTheSpanAndAbsenceDoesNot(t *testing.T) {
	cache, _, spans := tracedCache(t)
	for id, cause := range []error{cacheguard.ErrNotFound, errors.New("no connection")} {
		_, err := cache.Get(t.Context(), id, func(context.Context, int) (string, error) { return "", cause })
		require.ErrorIs(t, err, cause)
	}

	require.Len(t, spans.Ended(), 2)
	absent, failed := spans.Ended()[0], spans.Ended()[1]
	assert.Equal(t, codes.Unset, absent.Status().Code)
	assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "no connection"}, failed.Status())
	assert.Contains(t, failed.Attributes(), attribute.String("error.type", "error"))
}

func TestCloseEndsTheMetrics(t *testing.T) {
	reader := metric.NewManualReader()
	telemetry, err := cacheotel.New(cacheotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
	require.NoError(t, err)
	require.NoError(t, telemetry.Add(cachetest.New[int, string](t)))
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	require.NotEmpty(t, collected.ScopeMetrics)

	require.NoError(t, telemetry.Close())
	require.NoError(t, reader.Collect(t.Context(), &collected))
	assert.Empty(t, collected.ScopeMetrics)
}
