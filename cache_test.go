package cacheguard_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var errQueryFailed = errors.New("the query failed")

func TestGetLoadsOnceForEveryInstance(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	a, b := newCache(t, server.Client()), newCache(t, server.Client())

	assert.Equal(t, cacheguard.Entry[product]{Value: row(1, 1), Source: cacheguard.FromLoader}, mustGet(t, a, 1, db))
	for _, cache := range []*productCache{a, b} {
		assert.Equal(t, cacheguard.Entry[product]{Value: row(1, 1), Source: cacheguard.FromRedis}, mustGet(t, cache, 1, db))
	}
	assert.Equal(t, 1, db.counts().calls)
	assert.Equal(t, "product", a.Name())
}

func TestANilLoaderMeansTheOneFromWithLoader(t *testing.T) {
	t.Parallel()
	rdb, db, other := redistest.Start(t).Client(), newDatabase(1, 2, 3), newDatabase(4)
	cache := newCache(t, rdb, cacheguard.WithLoader(db.load))

	one, err := cache.Get(t.Context(), 1, nil)
	require.NoError(t, err)
	assert.Equal(t, row(1, 1), one)
	many, err := cache.GetMany(t.Context(), []int64{1, 2, 3, 9}, nil)
	require.NoError(t, err)
	assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 1), 3: row(3, 1)}, many)
	assert.Equal(t, row(4, 1), mustGet(t, cache, 4, other).Value, "a loader that is given comes first")

	bare := newCache(t, rdb)
	_, err = bare.Get(t.Context(), 5, nil)
	assert.ErrorContains(t, err, "WithLoader")
	_, err = bare.GetMany(t.Context(), []int64{5}, nil)
	assert.ErrorContains(t, err, "WithLoader")
}

func TestACallerThatHasLeftStartsNoLoad(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	_, err := cache.Get(ctx, 1, db.load)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source)
}

func TestGetManyLoadsOnlyTheMissesInOneCall(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1, 2, 3)
	mustGet(t, cache, 2, db)
	var asked [][]int64
	load := func(ctx context.Context, ids []int64) (map[int64]product, error) {
		asked = append(asked, slices.Sorted(slices.Values(ids)))
		return db.loadMany(ctx, ids)
	}

	for range 2 {
		found, err := cache.GetMany(t.Context(), []int64{3, 1, 2, 9, 3, 9}, load)
		require.NoError(t, err)
		assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 1), 3: row(3, 1)}, found)
	}
	none, err := cache.GetMany(t.Context(), nil, load)
	require.NoError(t, err)
	assert.Empty(t, none)
	assert.Equal(t, [][]int64{{1, 3, 9}}, asked)
}

func TestGetManyKeepsWhatItFoundWhenTheLoaderFails(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1, 2)
	mustGet(t, cache, 1, db)
	db.failWith(errQueryFailed)

	found, err := cache.GetMany(t.Context(), []int64{1, 2}, db.loadMany)
	assert.ErrorIs(t, err, errQueryFailed)
	assert.Equal(t, map[int64]product{1: row(1, 1)}, found)
}

func TestGetManyIsNotMisledByAnUntidyLoader(t *testing.T) {
	t.Parallel()
	cache, ids := newCache(t, redistest.Start(t).Client()), []int64{1, 2}

	found, err := cache.GetMany(t.Context(), ids, func(_ context.Context, asked []int64) (map[int64]product, error) {
		slices.Reverse(asked)
		return map[int64]product{1: row(1, 1), 2: row(2, 1), 3: row(3, 1)}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 1)}, found)
	assert.Equal(t, []int64{1, 2}, ids)
	_, err = cache.Peek(t.Context(), 3)
	assert.ErrorIs(t, err, cacheguard.ErrNotCached, "nothing fences a row that was not asked for")
}

func TestGetManyMatchesValuesToKeysAcrossBatches(t *testing.T) {
	t.Parallel()
	server, ids := redistest.Start(t), idsUpTo(600)
	if !server.IsReal() {
		t.Skip("on a busy machine miniredis takes longer over 600 claims than a lease lasts")
	}
	cache, db := newCache(t, server.Client(), cacheguard.WithRedisTimeout(patience)), newDatabase(ids...)
	want := map[int64]product{}
	for _, id := range ids {
		want[id] = row(id, 1)
	}
	for range 2 {
		found, err := cache.GetMany(t.Context(), ids, db.loadMany)
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	assert.Equal(t, 1, db.counts().calls)
}

func TestPeekNeverLoads(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1, 3)
	cache := newCache(t, server.Client(), cacheguard.WithLoader(db.load))

	_, err := cache.Peek(t.Context(), 1)
	assert.ErrorIs(t, err, cacheguard.ErrNotCached)
	assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
	assert.Empty(t, server.Keys())

	_, err = cache.GetMany(t.Context(), []int64{1, 2}, db.loadMany)
	require.NoError(t, err)
	got, err := cache.Peek(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, row(1, 1), got)
	_, err = cache.Peek(t.Context(), 2)
	assert.ErrorIs(t, err, cacheguard.ErrNotFound)

	gate := db.hold(t)
	startGet(t.Context(), cache, 3, db)
	gate.holds(t, 1)
	_, err = cache.Peek(t.Context(), 3)
	assert.ErrorIs(t, err, cacheguard.ErrNotCached, "it does not wait for a load either")
	assert.Equal(t, 2, db.counts().calls)
}

func TestBypassReadsTheSourceAndStoresNothing(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1, 2)
	cache, ctx := newCache(t, server.Client()), cacheguard.Bypass(t.Context())
	mustGet(t, cache, 1, db)
	uncommitted := db.write(1)

	entry, err := cache.GetEntry(ctx, 1, db.load)
	require.NoError(t, err)
	assert.Equal(t, cacheguard.Entry[product]{Value: uncommitted, Source: cacheguard.FromLoader}, entry)
	found, err := cache.GetMany(ctx, []int64{1, 2, 9}, db.loadMany)
	require.NoError(t, err)
	assert.Equal(t, map[int64]product{1: uncommitted, 2: row(2, 1)}, found)
	_, err = cache.Get(ctx, 9, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrNotFound)

	assert.Equal(t, row(1, 1), mustGet(t, cache, 1, db).Value)
	assert.Equal(t, []string{"cg:product:1"}, server.Keys())
}

func TestBypassSharesNoLoad(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1)
	gate := db.hold(t)
	ctx, cancel := context.WithCancel(cacheguard.Bypass(t.Context()))
	first := startGet(ctx, cache, 1, db)
	gate.holds(t, 1)
	startGet(t.Context(), cache, 1, db)
	gate.holds(t, 2)
	startGet(ctx, cache, 1, db)
	gate.holds(t, 3)

	cancel()
	_, err := first.wait(t)
	assert.ErrorIs(t, err, context.Canceled, "the loader has the caller's own context")
}

func TestStatsCountEachRead(t *testing.T) {
	t.Parallel()
	db := newDatabase(1, 2, 3)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithValidator(positiveID))
	assert.Zero(t, cache.Stats())

	for _, id := range []int64{1, 1, 1, 9, 9, -1} {
		_, _ = cache.Get(t.Context(), id, db.load)
	}
	_, _ = cache.GetMany(t.Context(), []int64{1, 2, 3}, db.loadMany)
	db.failWith(errQueryFailed)
	_, _ = cache.Get(t.Context(), 4, db.load)
	require.NoError(t, cache.Delete(t.Context(), 1))

	assert.Equal(t, cacheguard.Stats{RedisHits: 4, Misses: 5, Absent: 2, InvalidKeys: 1, Loads: 4, LoadErrors: 1, Invalidations: 1}, cache.Stats())
}

func TestStatsShowABreakdownWhileItLasts(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1)
	gate := db.hold(t)
	callers := crowdOn(t, cache, 1, db, 10)
	gate.holds(t, 1)
	assert.Equal(t, cacheguard.Stats{Loads: 1, Loading: 1, Waiting: 10, WaitingKeys: 1}, cache.Stats())

	gate.open()
	allReceive(t, row(1, 1), callers...)
	assert.Equal(t, cacheguard.Stats{Loads: 1, Misses: 10, Shared: 9}, cache.Stats())
}

func TestSourcesHaveNames(t *testing.T) {
	t.Parallel()
	for source, name := range map[cacheguard.Source]string{
		cacheguard.FromLocal: "local", cacheguard.FromRedis: "redis", cacheguard.FromLoader: "loader",
		cacheguard.FromStale: "stale", cacheguard.FromFallback: "fallback", 0: "Source(0)", 6: "Source(6)",
	} {
		assert.Equal(t, name, source.String())
	}
}

func TestAClosedCacheRefusesCallsAndLeavesRedisOpen(t *testing.T) {
	t.Parallel()
	rdb, db, ctx := redistest.Start(t).Client(), newDatabase(1), t.Context()
	cache := newCache(t, rdb)
	mustGet(t, cache, 1, db)
	require.NoError(t, cache.Close())
	require.NoError(t, cache.Close())

	_, err := cache.Get(ctx, 1, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrClosed)
	_, err = cache.GetMany(ctx, []int64{1}, db.loadMany)
	assert.ErrorIs(t, err, cacheguard.ErrClosed)
	_, err = cache.Peek(ctx, 1)
	assert.ErrorIs(t, err, cacheguard.ErrClosed)
	assert.ErrorIs(t, cache.Set(ctx, 1, row(1, 2)), cacheguard.ErrClosed)
	assert.ErrorIs(t, cache.Delete(ctx, 1), cacheguard.ErrClosed)
	assert.EqualValues(t, 1, cache.Stats().Loads)
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, newCache(t, rdb), 1, db).Source)
}

func TestCloseFailsCallersAndGivesUpLeases(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1, 2)
	cache, other := newCache(t, server.Client(), cacheguard.WithMaxLoads(1)), newCache(t, server.Client())
	gate := db.hold(t)
	startGet(t.Context(), other, 3, db)
	loading := startGet(t.Context(), cache, 1, db)
	gate.holds(t, 2)
	queued, waiting := startGet(t.Context(), cache, 2, db), startGet(t.Context(), cache, 3, db)
	eventually(t, "all three wait", func() bool { return cache.Stats().Queued == 1 && cache.Stats().Waiting == 3 })

	require.NoError(t, cache.Close())
	assert.Equal(t, []string{"cg:product:3"}, server.Keys(), "only the other instance's lease is left")
	for _, caller := range []*pending[product]{loading, queued, waiting} {
		_, err := caller.wait(t)
		assert.ErrorIs(t, err, cacheguard.ErrClosed)
	}
}

func TestAValueLivesForItsTTL(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1, 2, 3)
	mustGet(t, newCache(t, rdb), 1, db)
	assert.InDelta(t, 26.5, rdb.PTTL(t.Context(), "cg:product:1").Val().Minutes(), 3.5, "30 minutes, less up to a fifth")

	cache := newCache(t, rdb, cacheguard.WithJitter(0), cacheguard.WithTTLFunc(func(id int64, _ product) time.Duration {
		return map[int64]time.Duration{2: 2 * time.Hour, 3: 50 * time.Millisecond}[id]
	}))
	mustGet(t, cache, 2, db)
	assert.InDelta(t, 120, rdb.PTTL(t.Context(), "cg:product:2").Val().Minutes(), 1)
	mustGet(t, cache, 3, db)
	db.write(3)
	eventually(t, "the value has expired", func() bool { return mustGet(t, cache, 3, db).Value.Version == 2 })
}
