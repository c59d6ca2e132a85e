package cacheguard_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// These tests are about a Redis that answers, but slowly or not on every connection.

// stallReads makes the next reads hang in the client until the test ends, as they would
// on connections that have fallen silent. It returns the count of reads.
func stallReads(t *testing.T, rdb redis.UniversalClient, n int64) *atomic.Int64 {
	t.Helper()
	var stalled atomic.Int64
	tap := tapInto(rdb)
	tap.pause = func(cmd redis.Cmder) {
		if readsEntries(cmd) && stalled.Add(1) <= n {
			<-t.Context().Done()
		}
	}
	return &stalled
}

func TestPromise3ACancelledCallerLeavesASlowRead(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	reads := stallReads(t, rdb, 1)
	cache := newCache(t, rdb, cacheguard.WithRedisTimeout(time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	caller := startGet(ctx, cache, 1, newDatabase(1))
	eventually(t, "the read has left", func() bool { return reads.Load() > 0 })

	cancel()
	_, err := caller.wait(t)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestPromise7SilentConnectionsDoNotStopLaterReads(t *testing.T) {
	t.Parallel()
	const silent = 8 // as many as can be in flight
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	reads := stallReads(t, rdb, silent)
	require.NoError(t, newCache(t, rdb).Set(t.Context(), 1, row(1, 1)))
	cache := newCache(t, rdb, cacheguard.WithRedisTimeout(200*time.Millisecond))

	eventually(t, "Redis answers a read", func() bool { return mustGet(t, cache, 1, db).Source == cacheguard.FromRedis })
	assert.Greater(t, reads.Load(), int64(silent))
}

func TestPromise3ADeadlineHoldsThroughASlowHandshake(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	rdb, network := redistest.Start(t).FaultyClient()
	cache := newCache(t, rdb, cacheguard.WithRedisTimeout(timeout))
	network.Delay(timeout * 9 / 10)
	ctx, cancel := context.WithTimeout(t.Context(), timeout*22/10)
	defer cancel()

	_, err := cache.Peek(ctx, 1)
	assert.ErrorIs(t, err, cacheguard.ErrNotCached)
	assert.NoError(t, ctx.Err())
}

func TestOneLargeValueDoesNotBreakUpTheBatchesAfterIt(t *testing.T) {
	t.Parallel()
	rdb, ids := redistest.Start(t).Client(), idsUpTo(500)
	tap := tapInto(rdb)
	cache := newCacheOf[int64, string](t, rdb, "page", cacheguard.WithRedisTimeout(time.Minute))
	load := inBatches(func(context.Context, int64) (string, error) { return "short", nil })
	require.NoError(t, cache.Warm(t.Context(), cacheguard.Keys(ids...), load))
	require.NoError(t, cache.Set(t.Context(), 0, strings.Repeat("x", 1<<20)))
	_, err := cache.Peek(t.Context(), 0)
	require.NoError(t, err)

	tap.take(readsEntries)
	found, err := cache.GetMany(t.Context(), ids, load)
	require.NoError(t, err)
	assert.Len(t, found, len(ids))
	assert.Less(t, len(tap.take(readsEntries)), 20)
}
