//nolint:thelper // the functions that take t here are the bodies of tests
package cacheguard_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// startNested reads id with a loader that passes db's gate, and then returns what inner does.
func startNested(t *testing.T, cache *productCache, id int64, db *database, inner func(context.Context) (product, error)) *pending[product] {
	t.Helper()
	return start(func() (product, error) {
		return cache.Get(t.Context(), id, func(ctx context.Context, id int64) (product, error) {
			_, _ = db.load(ctx, id)
			return inner(ctx)
		})
	})
}

func readOf(cache *productCache, id int64, db *database) func(context.Context) (product, error) {
	return func(ctx context.Context) (product, error) { return cache.Get(ctx, id, db.load) }
}

func nestedInOneCache(t *testing.T, strategy cacheguard.Option) {
	cache, db := newCache(t, redistest.Start(t).Client(), strategy, cacheguard.WithMaxLoads(1)), newDatabase(idsUpTo(9)...)
	var descend cacheguard.Loader[int64, product]
	descend = func(ctx context.Context, id int64) (product, error) {
		if id < 5 {
			return cache.Get(ctx, id+1, descend)
		}
		// The last one fans out, as a loader with an errgroup does.
		var leaves []*pending[product]
		for _, leaf := range []int64{6, 7, 8, 9} {
			leaves = append(leaves, startGet(ctx, cache, leaf, db))
		}
		for _, leaf := range leaves {
			if <-leaf.done; leaf.err != nil {
				return product{}, leaf.err
			}
		}
		return leaves[0].value, nil
	}
	allReceive(t, row(6, 1), start(func() (product, error) { return cache.Get(t.Context(), 1, descend) }))
	assert.Equal(t, counts{calls: 4, peak: 1}, db.counts(), "nesting is no way round the limit")
}

func nestedAcrossCaches(t *testing.T, strategy cacheguard.Option) {
	rdb, db := redistest.Start(t).Client(), newDatabase(1, 2)
	opts := []cacheguard.Option{strategy, cacheguard.WithMaxLoads(1), cacheguard.WithGuard(cacheguard.MaxLoads(2))}
	products, bundles := newCache(t, rdb, opts...), newCacheOf[int64, product](t, rdb, "bundle", opts...)
	gate := db.hold(t)
	// The same id in another cache is not the loader's own key.
	one := startNested(t, products, 1, db, readOf(bundles, 1, db))
	two := startNested(t, bundles, 2, db, readOf(products, 2, db))
	gate.holds(t, 2)
	gate.open()
	allReceive(t, row(1, 1), one)
	allReceive(t, row(2, 1), two)
}

func nestedBehindAQueuedLoad(t *testing.T, strategy cacheguard.Option) {
	cache, db := newCache(t, redistest.Start(t).Client(), strategy, cacheguard.WithMaxLoads(1)), newDatabase(1, 2)
	gate := db.hold(t)
	outer := startNested(t, cache, 1, db, readOf(cache, 2, db))
	gate.holds(t, 1)
	queued := startGet(t.Context(), cache, 2, db)
	eventually(t, "the second load is queued", func() bool { return cache.Stats().Queued == 1 })
	gate.open()
	allReceive(t, row(2, 1), outer, queued)
	assert.Equal(t, 1, db.loadsOf(2))
}

func nestedAcrossInstances(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1, 2, 3, 4)
	a := newCache(t, server.Client(), strategy, cacheguard.WithMaxLoads(1))
	b := newCache(t, server.Client(), strategy, cacheguard.WithMaxLoads(1))
	gate := db.hold(t)
	outerA, outerB := startNested(t, a, 1, db, readOf(a, 4, db)), startNested(t, b, 2, db, readOf(b, 3, db))
	gate.holds(t, 2)
	// Each instance holds the lease that the other's loader needs, and has no slot for it.
	queuedA, queuedB := startGet(t.Context(), a, 3, db), startGet(t.Context(), b, 4, db)
	eventually(t, "both are queued", func() bool { return a.Stats().Queued == 1 && b.Stats().Queued == 1 })
	gate.open()
	allReceive(t, row(4, 1), outerA, queuedB)
	allReceive(t, row(3, 1), outerB, queuedA)
}

func aLoaderAsksForItsOwnKey(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1, 2)
	cache, other := newCache(t, server.Client(), strategy), newCacheOf[int64, product](t, server.Client(), "bundle")
	for name, inner := range map[string]func(context.Context) (product, error){
		"directly": readOf(cache, 1, db),
		"in a batch": func(ctx context.Context) (product, error) {
			_, err := cache.GetMany(ctx, []int64{1}, db.loadMany)
			return product{}, err
		},
		"in a warm-up": func(ctx context.Context) (product, error) {
			return product{}, cache.Warm(ctx, cacheguard.Keys[int64](1), db.loadMany)
		},
		"through another cache": func(ctx context.Context) (product, error) {
			return other.Get(ctx, 2, func(ctx context.Context, _ int64) (product, error) { return cache.Get(ctx, 1, db.load) })
		},
	} {
		_, err := startNested(t, cache, 1, db, inner).wait(t)
		assert.ErrorContains(t, err, "the key that it is loading", name)
		assert.Empty(t, server.Keys(), name)
	}
}

func loadersNeedEachOther(t *testing.T, strategy cacheguard.Option) {
	cache, db := newCache(t, redistest.Start(t).Client(), strategy, cacheguard.WithMaxLoads(2)), newDatabase(1, 2)
	gate := db.hold(t)
	one, two := startNested(t, cache, 1, db, readOf(cache, 2, db)), startNested(t, cache, 2, db, readOf(cache, 1, db))
	gate.holds(t, 2)
	gate.open()
	for _, caller := range []*pending[product]{one, two} {
		got, err := caller.wait(t)
		require.NoError(t, err)
		assert.Equal(t, 1, got.Version)
	}
}

func TestALoaderMayNeedABatchThatWaitsForIt(t *testing.T) {
	t.Parallel()
	cache, db := newCache(t, redistest.Start(t).Client(), cacheguard.WithMaxLoads(1)), newDatabase(1, 2, 3)
	gate := db.hold(t)
	outer := startNested(t, cache, 1, db, readOf(cache, 2, db))
	gate.holds(t, 1)
	batch := start(func() (map[int64]product, error) { return cache.GetMany(t.Context(), []int64{1, 2, 3}, db.loadMany) })
	eventually(t, "the batch is queued", func() bool { return cache.Stats().Queued == 1 })
	gate.open()
	allReceive(t, row(2, 1), outer)
	allReceive(t, map[int64]product{1: row(2, 1), 2: row(2, 1), 3: row(3, 1)}, batch)
}

func TestASingleKeyLoaderMayNeedAnotherKeyOfItsBatch(t *testing.T) {
	t.Parallel()
	var cache *productCache
	cache = newCache(t, redistest.Start(t).Client(), cacheguard.WithMaxLoads(1), cacheguard.WithLoader(func(ctx context.Context, id int64) (product, error) {
		if id == 2 {
			return row(2, 1), nil
		}
		return cache.Get(ctx, 2, nil)
	}))
	batch := start(func() (map[int64]product, error) { return cache.GetMany(t.Context(), []int64{1, 2, 3}, nil) })
	allReceive(t, map[int64]product{1: row(2, 1), 2: row(2, 1), 3: row(2, 1)}, batch)
}
