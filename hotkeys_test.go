package cacheguard_test

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// Its million reads would stall parallel tests past their timeouts.
func TestHotKeysFindsTheTrueTopTenOfAZipfStream(t *testing.T) {
	const reads = 1_000_000
	cache := newCacheOf[uint64, int](t, redistest.Start(t).Client(), "stock", cacheguard.WithHotKeys(10))
	zipf, truth := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 1, 1<<20), map[uint64]int{}
	// A read counts when it is made, so callers that have left keep the stream off Redis.
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range reads {
		key := zipf.Uint64()
		truth[key]++
		_, _ = cache.Peek(gone, key)
	}

	hot := cache.HotKeys()

	require.Len(t, hot, 10)
	assert.True(t, slices.IsSortedFunc(hot, func(a, b cacheguard.HotKey[uint64]) int { return cmp.Compare(b.PerSecond, a.PerSecond) }))
	for _, h := range hot {
		// The tenth and the eleventh are close enough for sampling to swap them, once in a few hundred runs.
		assert.LessOrEqual(t, h.Key, uint64(10))
		assert.InEpsilon(t, float64(truth[h.Key])/float64(truth[0]), h.PerSecond/hot[0].PerSecond, 0.25, "the share of key %d", h.Key)
	}
	assert.Greater(t, len(truth), 50_000, "the stream has far more keys than the tracker can hold")
}

func TestHotKeysGivesTheRateOfLocalHitsAndLeavesOutRefusedKeys(t *testing.T) {
	t.Parallel()
	const reads = 20_000
	rdb, db, errZero := redistest.Start(t).Client(), newDatabase(1), errors.New("ids begin at 1")
	assert.Nil(t, newCache(t, rdb).HotKeys())
	began := time.Now()
	cache := newCache(t, rdb, cacheguard.WithHotKeys(5), cacheguard.WithLocal(10, time.Hour),
		cacheguard.WithValidator(func(id int64) error { return map[int64]error{0: errZero}[id] }))
	assert.Empty(t, cache.HotKeys())
	for range reads {
		_, _ = cache.GetMany(t.Context(), []int64{0, 1}, db.loadMany)
	}

	hot := cache.HotKeys()

	require.Len(t, hot, 1)
	assert.EqualValues(t, 1, hot[0].Key)
	assert.InEpsilon(t, reads/time.Since(began).Seconds(), hot[0].PerSecond, 0.5)
}
