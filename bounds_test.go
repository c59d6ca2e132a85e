package cacheguard_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// It counts goroutines and bytes, so neither it nor its clauses run in parallel.
func TestPromise8BoundedResources(t *testing.T) {
	t.Run("Close leaves no goroutine", closeLeavesNoGoroutine)
	t.Run("a loader that ignores its context keeps its slot", aDeafLoaderKeepsItsSlot)
	t.Run("callers that have left hold nothing", departedCallersHoldNothing)
	t.Run("keys over 4 KiB are invalid", longKeysAreInvalid)
	t.Run("values over 32 MiB are returned but not stored", hugeValuesAreNotStored)
}

// sinceNow makes goleak look only at new goroutines, other than the Redis client's and miniredis's.
func sinceNow() []goleak.Option {
	return []goleak.Option{
		goleak.IgnoreCurrent(),
		goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.(*Server).servePeer"),
		goleak.IgnoreAnyFunction("github.com/alicebob/miniredis/v2/server.(*Server).servePeer.func2"),
	}
}

func closeLeavesNoGoroutine(t *testing.T) {
	server, db := redistest.Start(t), newDatabase(idsUpTo(5)...)
	rdb, before := server.Client(), sinceNow()
	opts := []cacheguard.Option{
		cacheguard.WithLocal(10, time.Minute), cacheguard.WithBloom(100, 0.01, db.scan), cacheguard.WithHotKeys(3), cacheguard.WithMaxLoads(2),
		cacheguard.WithLogicalExpire(time.Minute), cacheguard.WithRateLimit(100, 100, nil), cacheguard.WithLoadBreaker(0.5, time.Second),
	}
	a, b := newCache(t, rdb, opts...), newCache(t, rdb, opts...)
	mustGet(t, a, 1, db)
	eventually(t, "the filter is built", func() bool { return a.Stats().Bloom == cacheguard.BloomReady })
	gate := db.hold(t)
	for _, id := range []int64{2, 3, 4} {
		crowdOn(t, a, id, db, 3)
	}
	gate.holds(t, 2)
	crowdOn(t, b, 2, db, 3)
	// No context of these callers ends before the check: Close alone must end them.
	start(func() (any, error) { return nil, b.KeepWarm(t.Context(), db.scan, db.loadMany) })

	require.NoError(t, b.Close())
	require.NoError(t, a.Close())
	require.NoError(t, rdb.Close())
	eventually(t, "every goroutine has ended", func() bool { return goleak.Find(before...) == nil })
}

func aDeafLoaderKeepsItsSlot(t *testing.T) {
	rdb, db := redistest.Start(t).Client(), newDatabase(1, 2)
	before := sinceNow()
	cache := newCache(t, rdb, cacheguard.WithMaxLoads(1), cacheguard.WithLoadTimeout(100*time.Millisecond), cacheguard.WithRedisTimeout(200*time.Millisecond))
	gate := db.hold(t)
	_, err := cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) { return db.load(context.WithoutCancel(ctx), id) })
	require.ErrorIs(t, err, context.DeadlineExceeded)
	gate.admitNoMore()

	_, err = cache.Get(t.Context(), 2, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded)
	assert.Equal(t, 1, db.counts().calls)
	allReceive(t, true, start(func() (bool, error) { return true, cache.Close() }))

	gate.open()
	require.NoError(t, rdb.Close())
	eventually(t, "every goroutine has ended", func() bool { return goleak.Find(before...) == nil })
}

func departedCallersHoldNothing(t *testing.T) {
	const callers, ballast = 500, 64 << 10
	server, db := redistest.Start(t), newDatabase(1)
	cache := newCache(t, server.Client())
	gate := db.hold(t)
	patient := startGet(t.Context(), cache, 1, db)
	gate.holds(t, 1)
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	goroutines, bytes := runtime.NumGoroutine(), heap()

	ctx, cancel := context.WithCancel(t.Context())
	for range callers {
		startGet(context.WithValue(ctx, callerName{}, make([]byte, ballast)), cache, 1, db)
	}
	eventually(t, "they all wait", func() bool { return cache.Stats().Waiting == callers+1 })
	assert.Less(t, runtime.NumGoroutine(), goroutines+callers+50, "a waiter needs no goroutine but its own")
	cancel()
	eventually(t, "their goroutines have ended", func() bool { return runtime.NumGoroutine() < goroutines+50 })
	assert.Less(t, heap()-bytes, callers*ballast/4, "the load holds on to their contexts")

	gate.open()
	allReceive(t, row(1, 1), patient)
	assert.Zero(t, cache.Stats().WaitingKeys)
}

func longKeysAreInvalid(t *testing.T) {
	server, longest := redistest.Start(t), strings.Repeat("k", 4<<10)
	cache := newCacheOf[string, int](t, server.Client(), "length", cacheguard.WithLoader(func(_ context.Context, key string) (int, error) { return len(key), nil }))

	found, batched := cache.GetMany(t.Context(), []string{longest + "k", longest}, nil)
	_, got := cache.Get(t.Context(), longest+"k", nil)
	_, peeked := cache.Peek(t.Context(), longest+"k")
	for _, err := range []error{batched, got, peeked, cache.Set(t.Context(), longest+"k", 1), cache.Delete(t.Context(), longest+"k")} {
		assert.ErrorIs(t, err, cacheguard.ErrInvalidKey)
	}
	assert.Equal(t, map[string]int{longest: 4 << 10}, found)
	assert.Equal(t, []string{"cg:length:" + longest}, server.Keys())
}

// verbatim stores bytes as they are, so that a test of sizes spends no time on encoding.
type verbatim struct{}

func (verbatim) Name() string                  { return "verbatim" }
func (verbatim) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (verbatim) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = data
	return nil
}

func hugeValuesAreNotStored(t *testing.T) {
	server, huge := redistest.Start(t), make([]byte, 32<<20+1)
	for _, c := range []codec.Codec{verbatim{}, codec.Compressed(verbatim{}, 0)} {
		var log logs
		cache := newCacheOf[int, []byte](t, server.Client(), "blob", cacheguard.WithCodec(c), log.option())
		assert.Equal(t, len(huge), len(getLoading(t, cache, huge).Value)) //nolint:testifylint // Len would print the value
		assert.Contains(t, log.String(), "32 MiB")
		assert.EqualValues(t, 1, cache.Stats().Unstorable)
		assert.ErrorContains(t, cache.Set(t.Context(), 1, huge), "32 MiB")
		assert.Empty(t, server.Keys())
	}
}
