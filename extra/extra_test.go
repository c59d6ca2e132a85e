// These tests hold both exporters to one behaviour.
package extra_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/cachetest"
)

type fixedCache struct {
	name  string
	stats cacheguard.Stats
}

func (c *fixedCache) Name() string            { return c.name }
func (c *fixedCache) Stats() cacheguard.Stats { return c.stats }

func TestEveryFieldOfStatsHasASeriesOfItsOwn(t *testing.T) {
	eachExporter(t, func(t *testing.T, e exporter) {
		t.Helper()
		cache := &fixedCache{name: "product"}
		require.NoError(t, e.Add(cache))
		atRest, fieldOf := e.scrape(), map[string]string{}

		for field, value := range reflect.ValueOf(&cache.stats).Elem().Fields() {
			switch {
			case value.CanUint():
				value.SetUint(1)
			case value.CanInt():
				value.SetInt(1)
			default:
				value.SetBool(true)
			}
			var risen []string
			for series, p := range e.scrape() {
				if p.value == atRest[series].value+1 {
					risen = append(risen, series)
					assert.Equal(t, value.CanUint(), p.counter, "whether %s is a counter", series)
				}
			}
			require.Len(t, risen, 1, field.Name)
			assert.Empty(t, fieldOf[risen[0]], "%s shares %s", field.Name, risen[0])
			fieldOf[risen[0]] = field.Name
			value.SetZero()
		}
	})
}

func TestTheManualListsEveryMetric(t *testing.T) {
	manual, err := os.ReadFile("../docs/monitoring.md")
	require.NoError(t, err)
	eachExporter(t, func(t *testing.T, e exporter) {
		t.Helper()
		require.NoError(t, e.Add(&fixedCache{name: "product"}))
		require.NoError(t, e.Guard("product")(t.Context(), func(context.Context) error { return nil }))
		for series := range e.scrape() {
			name, _, _ := strings.Cut(strings.TrimPrefix(series, e.pick("cacheguard_", "cacheguard.")), "{")
			assert.Contains(t, string(manual), "`"+name+"`")
		}
	})
}

func TestCachesAreToldApartByName(t *testing.T) {
	eachExporter(t, func(t *testing.T, e exporter) {
		t.Helper()
		loads := func(name string) string {
			return e.pick("cacheguard_loads_total{cache=", "cacheguard.loads{cacheguard.cache.name=") + name + "}"
		}
		require.NoError(t, e.Add(&fixedCache{"product", cacheguard.Stats{Loads: 1}}, &fixedCache{"us\xffer", cacheguard.Stats{Loads: 2}}))
		require.ErrorContains(t, e.Add(&fixedCache{name: "cart"}, &fixedCache{name: "product"}), `"product" is exported already`)
		points := e.scrape()
		assert.Equal(t, point{1, true}, points[loads("product")])
		assert.Equal(t, point{2, true}, points[loads("us\uFFFDer")])
		assert.NotContains(t, points, loads("cart"))

		e.Remove("product")
		assert.NotContains(t, e.scrape(), loads("product"))
		assert.NoError(t, e.Add(&fixedCache{name: "product"}))
	})
}

func TestLoadsAreTimedByOutcomeAndNeverByKey(t *testing.T) {
	load := func(ctx context.Context, key string) (string, error) {
		switch key {
		case "secret-absent":
			return "", cacheguard.ErrNotFound
		case "secret-failing":
			return "", errors.New("no connection for " + key)
		case "secret-panicking":
			panic(key)
		case "secret-exiting":
			runtime.Goexit()
		case "secret-refused":
			return "", cacheguard.ErrOverloaded
		case "secret-late":
			<-ctx.Done()
		}
		return "row", nil
	}
	eachExporter(t, func(t *testing.T, e exporter) {
		t.Helper()
		cache := cachetest.New[string, string](t, cacheguard.WithGuard(e.Guard("test")), cacheguard.WithLoadTimeout(500*time.Millisecond))
		require.NoError(t, e.Add(cache))
		for key := range strings.FieldsSeq("found found absent failing panicking exiting refused late") {
			_, _ = cache.Get(t.Context(), "secret-"+key, load)
		}

		// The late load's caller returns at the timeout, which may be before its guard does.
		assert.EventuallyWithT(t, func(t *assert.CollectT) {
			points := e.scrape()
			for outcome, want := range map[string]float64{"ok": 2, "error": 3, "refused": 1, "timeout": 1} {
				series := e.pick(
					"cacheguard_load_duration_seconds{cache=test,outcome="+outcome+"}",
					strings.Replace("cacheguard.load.duration{cacheguard.cache.name=test,error.type="+outcome+"}", ",error.type=ok", "", 1))
				assert.Equal(t, point{value: want}, points[series], series)
			}
		}, 5*time.Second, 5*time.Millisecond)
		for series := range e.scrape() {
			assert.NotContains(t, series, "secret")
		}
	})
}

func TestAProgramCompilesOnlyTheExporterThatItImports(t *testing.T) {
	const prometheus, otel, miniredis = "github.com/prometheus/", "go.opentelemetry.io/", "github.com/alicebob/"
	for pkg, want := range map[string][]string{"..": nil, "./cacheprom": {prometheus}, "./cacheotel": {otel}} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		var found []string
		for _, module := range []string{prometheus, otel, miniredis} {
			if strings.Contains(string(deps), module) {
				found = append(found, module)
			}
		}
		assert.Equal(t, want, found, pkg)
	}
}
