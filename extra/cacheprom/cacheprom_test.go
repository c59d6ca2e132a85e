package cacheprom_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/cachetest"
	"github.com/cacheguard/cacheguard/extra/cacheprom"
)

func newCollector(t *testing.T) *cacheprom.Collector {
	t.Helper()
	collector := cacheprom.New()
	require.NoError(t, collector.Add(cachetest.New[int, string](t, cacheguard.WithGuard(collector.Guard("test")))))
	return collector
}

func TestNamesFollowThePrometheusConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(newCollector(t))
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestRemoveEndsTheHistogramToo(t *testing.T) {
	collector := newCollector(t)
	require.Equal(t, 1, testutil.CollectAndCount(collector, "cacheguard_load_duration_seconds"))
	collector.Remove("test")
	assert.Zero(t, testutil.CollectAndCount(collector))
}

func TestRulesAndDashboardUseOnlyMetricsThatExist(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(newCollector(t))
	families, err := registry.Gather()
	require.NoError(t, err)
	var exported []string
	for _, family := range families {
		exported = append(exported, family.GetName())
	}

	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		uses := regexp.MustCompile(`[^:](cacheguard_\w+?)(_bucket)?\b`).FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, uses, file)
		for _, use := range uses {
			assert.Contains(t, exported, use[1], file)
		}
	}
}
