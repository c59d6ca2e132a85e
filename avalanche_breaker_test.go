package cacheguard_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// failLoads makes n loads fail, one after another.
func failLoads(t *testing.T, cache *productCache, n int) {
	t.Helper()
	for range n {
		_, err := cache.Get(t.Context(), -1, func(context.Context, int64) (product, error) { return product{}, errSourceBroken })
		require.ErrorIs(t, err, errSourceBroken)
	}
}

func TestLoadBreakerOpensAtItsRatioAndStillServesHits(t *testing.T) {
	t.Parallel()
	var guarded atomic.Int64
	db := newDatabase(1, 2, 3, 99)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithLoadBreaker(0.5, time.Hour),
		cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
			guarded.Add(1)
			return load(ctx)
		}))
	for _, id := range idsUpTo(10) {
		_, _ = cache.Get(t.Context(), id, db.load) // seven are absent, which is no failure
	}
	failLoads(t, cache, 9)
	require.False(t, cache.Stats().LoadBreakerOpen)
	failLoads(t, cache, 1)
	require.True(t, cache.Stats().LoadBreakerOpen)

	_, err := cache.Get(t.Context(), 99, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded)
	assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
	assert.ErrorIs(t, peekError(cache, 99), cacheguard.ErrNotCached)
	assert.EqualValues(t, 20, guarded.Load(), "the breaker is outside the user's guards")
	assert.EqualValues(t, 1, cache.Stats().Refused)
	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromRedis), mustGet(t, cache, 1, db))
}

func TestLoadBreakerTestsTheSourceWithOneLoadUntilOneSucceeds(t *testing.T) {
	t.Parallel()
	var log logs
	db := newDatabase(1, 2)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithLoadBreaker(1, 20*time.Millisecond), log.option())
	probe := func(load cacheguard.Loader[int64, product]) (_ product, err error) {
		for err = cacheguard.ErrOverloaded; errors.Is(err, cacheguard.ErrOverloaded); {
			_, err = cache.Get(t.Context(), 1, load)
		}
		return product{}, err
	}
	failLoads(t, cache, 10)

	_, err := start(func() (product, error) {
		return probe(func(context.Context, int64) (product, error) { panic("no connection") })
	}).wait(t)
	require.ErrorContains(t, err, "no connection")
	require.True(t, cache.Stats().LoadBreakerOpen)

	gate := db.hold(t)
	second := start(func() (product, error) { return probe(db.load) })
	gate.holds(t, 1)
	_, err = startGet(t.Context(), cache, 2, db).wait(t)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded)

	gate.open()
	_, err = second.wait(t)
	require.NoError(t, err)
	assert.False(t, cache.Stats().LoadBreakerOpen)
	assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 2, db).Source)
	assert.Equal(t, 2, log.count("the source"), "one line for opening and one for closing:\n%s", &log)
}

func TestLoadBreakerCountsLoadersThatNeverReturn(t *testing.T) {
	t.Parallel()
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithLoadBreaker(1, time.Hour), cacheguard.WithLoadTimeout(20*time.Millisecond))
	var id int64
	eventually(t, "the breaker is open", func() bool {
		id++
		_, err := cache.Get(t.Context(), id, func(context.Context, int64) (product, error) {
			<-t.Context().Done()
			return product{}, nil
		})
		require.Error(t, err)
		return cache.Stats().LoadBreakerOpen
	})
}

func TestLoadBreakerClosesAfterAProbeThatNeedsAnotherKey(t *testing.T) {
	t.Parallel()
	db, cache := newDatabase(2), newCache(t, redistest.Start(t).Client(), cacheguard.WithLoadBreaker(1, 20*time.Millisecond))
	failLoads(t, cache, 10)

	eventually(t, "a probe has succeeded", func() bool {
		_, err := cache.Get(t.Context(), 1, func(ctx context.Context, _ int64) (product, error) { return cache.Get(ctx, 2, db.load) })
		return err == nil
	})

	assert.False(t, cache.Stats().LoadBreakerOpen)
}
