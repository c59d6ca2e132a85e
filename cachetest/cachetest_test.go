package cachetest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/cachetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func source(t *testing.T, cache *cacheguard.Client[int, string], id int) cacheguard.Source {
	t.Helper()
	entry, err := cache.GetEntry(t.Context(), id, productName)
	require.NoError(t, err)
	return entry.Source
}

func TestEachTierExpiresWhenTheTestSays(t *testing.T) {
	cache := cachetest.New[int, string](t, cacheguard.WithTTL(time.Hour), cacheguard.WithLocal(10, time.Minute))
	redis := cachetest.RedisOf(cache)
	source(t, cache, 1)

	redis.Advance(time.Minute - time.Millisecond)
	assert.Equal(t, cacheguard.FromLocal, source(t, cache, 1))
	redis.Advance(time.Millisecond)
	assert.Equal(t, cacheguard.FromRedis, source(t, cache, 1))
	redis.Advance(59*time.Minute - time.Millisecond)
	assert.Equal(t, cacheguard.FromRedis, source(t, cache, 1))
	redis.Advance(time.Millisecond)
	assert.Equal(t, cacheguard.FromLoader, source(t, cache, 1))
}

func TestAdvanceMovesTheClockAndTheTTLsOfRedisTogether(t *testing.T) {
	cache := cachetest.New[int, string](t, cacheguard.WithTTL(time.Minute), cacheguard.WithStaleIfError(time.Hour))
	redis := cachetest.RedisOf(cache)
	errSource := errors.New("the database is down")
	failing := func(context.Context, int) (string, error) { return "", errSource }
	source(t, cache, 1)

	redis.Advance(30 * time.Minute)
	entry, err := cache.GetEntry(t.Context(), 1, failing)
	require.NoError(t, err)
	assert.Equal(t, cacheguard.FromStale, entry.Source)
	assert.WithinDuration(t, redis.Now(), redis.Client().Time(t.Context()).Val(), 0)

	redis.Advance(31 * time.Minute)
	assert.Empty(t, redis.Client().Keys(t.Context(), "cg:test:*").Val())
	_, err = cache.Get(t.Context(), 1, failing)
	assert.ErrorIs(t, err, errSource)
}

func TestAdvanceRefillsTheRateLimit(t *testing.T) {
	cache := cachetest.New[int, string](t, cacheguard.WithRateLimit(0.01, 1, nil))
	source(t, cache, 1)
	_, err := cache.Get(t.Context(), 2, productName)
	require.ErrorIs(t, err, cacheguard.ErrOverloaded)

	cachetest.RedisOf(cache).Advance(100 * time.Second)
	assert.Equal(t, cacheguard.FromLoader, source(t, cache, 2))
}

func TestCallsDoNotWaitForARedisThatIsDown(t *testing.T) {
	cache := cachetest.New[int, string](t)
	redis := cachetest.RedisOf(cache)
	rdb := redis.Client()
	source(t, cache, 1)
	redis.Down()

	began := time.Now()
	for range 100 {
		require.Equal(t, cacheguard.FromLoader, source(t, cache, 1))
		require.Error(t, rdb.Ping(t.Context()).Err()) // no breaker shields this one
	}
	assert.Less(t, time.Since(began), 2*time.Second)

	redis.Up()
	assert.NoError(t, rdb.Ping(t.Context()).Err())
}

func TestTheFirstCallAfterUpUsesRedis(t *testing.T) {
	for name, opts := range map[string][]cacheguard.Option{
		"plain": nil,
		"local": {cacheguard.WithLocal(10, time.Minute)},
	} {
		t.Run(name, func(t *testing.T) {
			cache := cachetest.New[int, string](t, opts...)
			redis := cachetest.RedisOf(cache)
			source(t, cache, 0)
			// From an outage that no call notices to one that opens the breaker.
			for calls := range 5 {
				redis.Down()
				for id := range calls {
					source(t, cache, 1+id)
				}
				redis.Up()
				require.Equal(t, cacheguard.FromRedis, source(t, cache, 0), "after %d calls", calls)
			}
		})
	}
}

func TestUpMakesThePendingInvalidations(t *testing.T) {
	writer := cachetest.New[int, string](t)
	redis := cachetest.RedisOf(writer)
	reader := redis.New[int, string](writer.Name())
	source(t, writer, 1)
	require.Equal(t, cacheguard.FromRedis, source(t, reader, 1))

	redis.Down()
	require.ErrorIs(t, writer.Delete(t.Context(), 1), cacheguard.ErrNotInvalidated)
	redis.Up()
	assert.Equal(t, cacheguard.FromLoader, source(t, reader, 1))
}

func TestALeaseLeftByAnOutageEndsWithAdvance(t *testing.T) {
	cache := cachetest.New[int, string](t, cacheguard.WithLoadTimeout(5*time.Second))
	redis := cachetest.RedisOf(cache)
	_, err := cache.Get(t.Context(), 1, func(ctx context.Context, id int) (string, error) {
		redis.Down()
		return productName(ctx, id)
	})
	require.NoError(t, err)

	redis.Up()
	redis.Advance(5 * time.Second)
	assert.Equal(t, cacheguard.FromLoader, source(t, cache, 1))
	assert.Equal(t, cacheguard.FromRedis, source(t, cache, 1))
}

func TestUpDoesNotWaitForAClosedCache(t *testing.T) {
	closed := cachetest.New[int, string](t, cacheguard.WithLocal(10, time.Minute))
	redis := cachetest.RedisOf(closed)
	redis.Down()
	open := redis.New[int, string]("other")
	require.NoError(t, closed.Close())

	redis.Up()
	assert.NoError(t, open.Delete(t.Context(), 1))
}

func TestCachesFromNewShareNothing(t *testing.T) {
	a, b := cachetest.New[int, string](t), cachetest.New[int, string](t)
	source(t, a, 1)
	assert.Equal(t, cacheguard.FromLoader, source(t, b, 1))

	cachetest.RedisOf(a).Down()
	assert.Equal(t, cacheguard.FromRedis, source(t, b, 1))
}

func TestMisuseSaysWhatIsWrong(t *testing.T) {
	fake := new(fakeT)
	cache := cachetest.New[int, string](fake)
	assert.PanicsWithValue(t, "cachetest: Advance(-1s): time only moves forward", func() {
		cachetest.RedisOf(cache).Advance(-time.Second)
	})
	assert.PanicsWithValue(t, "cachetest: cacheguard: test: WithJitter(2): must be at least 0 and below 1", func() {
		cachetest.New[int, string](fake, cacheguard.WithJitter(2))
	})

	fake.end()
	assert.Panics(t, func() { cachetest.RedisOf(cache) })
	assert.ErrorIs(t, cache.Delete(t.Context(), 1), cacheguard.ErrClosed)
}
