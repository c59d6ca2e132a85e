package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// timesToLive returns Redis's TTL of each product: -1 if it has none, -2 if it is not there.
func timesToLive(t *testing.T, rdb redis.UniversalClient, ids []int64) []time.Duration {
	t.Helper()
	left := make([]time.Duration, len(ids))
	for i, id := range ids {
		var err error
		left[i], err = rdb.PTTL(t.Context(), fmt.Sprint("cg:product:", id)).Result()
		require.NoError(t, err)
	}
	return left
}

func TestJitterSpreadsTTLsBelowTheirBound(t *testing.T) {
	t.Parallel()
	ids := idsUpTo(48)
	type storing func(context.Context, *productCache) error
	load := func(db *database) storing {
		return func(ctx context.Context, cache *productCache) error {
			_, err := cache.GetMany(ctx, ids, db.loadMany)
			return err
		}
	}
	set := func(ctx context.Context, cache *productCache) (err error) {
		for _, id := range ids {
			err = errors.Join(err, cache.Set(ctx, id, row(id, 1)))
		}
		return err
	}
	db := newDatabase(ids...)
	warm := func(ctx context.Context, cache *productCache) error { return cache.Warm(ctx, db.scan, db.loadMany) }
	type opts = []cacheguard.Option
	for name, c := range map[string]struct {
		opts      opts
		store     storing
		low, high float64 // minutes
	}{
		"by default":   {nil, load(db), 24, 30},
		"half":         {opts{cacheguard.WithTTL(time.Hour), cacheguard.WithJitter(0.5)}, load(db), 30, 60},
		"none":         {opts{cacheguard.WithTTL(time.Hour), cacheguard.WithJitter(0)}, load(db), 60, 60},
		"WithTTLFunc":  {opts{cacheguard.WithTTLFunc(func(int64, product) time.Duration { return 100 * time.Minute })}, load(db), 80, 100},
		"null markers": {opts{cacheguard.WithNullTTL(50 * time.Minute)}, load(newDatabase()), 40, 50},
		"Set":          {nil, set, 24, 30},
		"Warm":         {nil, warm, 24, 30},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := redistest.Start(t).Client()
			require.NoError(t, c.store(t.Context(), newCache(t, rdb, c.opts...)))

			left := timesToLive(t, rdb, ids)
			// All 48 miss an outer third of the range in one run out of 10^8.
			slack := (c.high-c.low)/3 + patience.Minutes()
			assert.LessOrEqual(t, slices.Max(left).Minutes(), c.high+0.001)
			assert.GreaterOrEqual(t, slices.Min(left).Minutes(), c.low-patience.Minutes())
			assert.InDelta(t, c.high, slices.Max(left).Minutes(), slack)
			assert.InDelta(t, c.low, slices.Min(left).Minutes(), slack)
		})
	}
}

func TestTTLFuncDecidesForEachValueButNotForAbsence(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1, 2, 3)
	ttls := map[int64]time.Duration{1: 2 * time.Hour, 2: 0, 3: -time.Second, 4: 0}
	cache := newCache(t, rdb, cacheguard.WithJitter(0), cacheguard.WithLocal(10, time.Hour),
		cacheguard.WithTTLFunc(func(id int64, _ product) time.Duration { return ttls[id] }))

	for range 2 {
		found, err := cache.GetMany(t.Context(), idsUpTo(4), db.loadMany)
		require.NoError(t, err)
		assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 1), 3: row(3, 1)}, found)
	}

	assert.Equal(t, []int{1, 2, 2, 1}, []int{db.loadsOf(1), db.loadsOf(2), db.loadsOf(3), db.loadsOf(4)})
	left := timesToLive(t, rdb, idsUpTo(3))
	assert.InDelta(t, 120, left[0].Minutes(), 1)
	assert.Equal(t, []time.Duration{-2, -2}, left[1:], "nothing is left behind, not even a lease")
}

func TestMaxLoadsQueuesTheLoadsBeyondItAndStillServesHits(t *testing.T) {
	t.Parallel()
	for slots, opts := range map[int][]cacheguard.Option{32: nil, 3: {cacheguard.WithMaxLoads(3)}} {
		t.Run(fmt.Sprint(slots, " slots"), func(t *testing.T) {
			t.Parallel()
			db, cache := newDatabase(idsUpTo(99)...), newCache(t, redistest.Start(t).Client(), opts...)
			mustGet(t, cache, 99, db)
			gate := db.hold(t)
			var calls []*pending[product]
			for _, id := range idsUpTo(slots + 5) {
				calls = append(calls, startGet(t.Context(), cache, id, db))
			}
			eventually(t, "five loads are queued", func() bool { s := cache.Stats(); return s.Queued == 5 && s.Loading == slots })
			assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 99, db).Source)
			gate.holds(t, slots)
			gate.open()

			for i, call := range calls {
				p, err := call.wait(t)
				require.NoError(t, err)
				assert.Equal(t, row(int64(i+1), 1), p)
			}
			assert.Equal(t, slots, db.counts().peak)
		})
	}
}

// Its goroutines would stall parallel tests past their timeouts.
func TestALoadBeyondTenThousandWaitingIsRefusedAtOnce(t *testing.T) {
	const queue = 10_000
	// Redis is away, as in the avalanche that fills the queue.
	rdb, network := redistest.Start(t).FaultyClient()
	network.Down()
	db := newDatabase(idsUpTo(queue + 2)...)
	cache := newCache(t, rdb, cacheguard.WithMaxLoads(1), cacheguard.WithRedisTimeout(50*time.Millisecond), cacheguard.WithLoadTimeout(time.Hour))
	gate := db.hold(t)
	var callers sync.WaitGroup
	var answered atomic.Int64
	for _, id := range idsUpTo(queue + 1) {
		callers.Go(func() {
			if p, err := cache.Get(t.Context(), id, db.load); err == nil && p.ID == id {
				answered.Add(1)
			}
		})
	}
	eventually(t, "the queue is full", func() bool { return cache.Stats().Queued == queue })

	_, err := startGet(t.Context(), cache, queue+2, db).wait(t)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded)
	assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
	assert.EqualValues(t, 1, cache.Stats().Refused)

	gate.open()
	callers.Wait()
	assert.EqualValues(t, queue+1, answered.Load())
	assert.Equal(t, 1, db.counts().peak)
	assert.Equal(t, row(queue+2, 1), mustGet(t, cache, queue+2, db).Value)
}

func TestMaxLoadsIsOneBudgetForSeveralCaches(t *testing.T) {
	t.Parallel()
	rdb, db, budget := redistest.Start(t).Client(), newDatabase(1, 2, 3), cacheguard.WithGuard(cacheguard.MaxLoads(2))
	products := newCache(t, rdb, budget)
	offers := newCacheOf[int64, product](t, rdb, "offer", budget)
	hasty := newCacheOf[int64, product](t, rdb, "review", budget, cacheguard.WithLoadTimeout(100*time.Millisecond))
	gate := db.hold(t)
	calls := []*pending[product]{startGet(t.Context(), products, 1, db), startGet(t.Context(), offers, 1, db)}
	gate.holds(t, 2)
	gate.admitNoMore()
	calls = append(calls, startGet(t.Context(), offers, 2, db))

	_, err := hasty.Get(t.Context(), 3, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded, "the wait for a slot counts toward the load timeout")
	assert.ErrorIs(t, peekError(hasty, 3), cacheguard.ErrNotCached)

	gate.open()
	for _, call := range calls {
		_, err := call.wait(t)
		assert.NoError(t, err)
	}
	assert.Equal(t, counts{calls: 3, peak: 2}, db.counts())
}

func TestGuardsRunInTheOrderGivenInsideTheTimeoutAndTheLimit(t *testing.T) {
	t.Parallel()
	type trail struct{}
	var entered atomic.Int64
	named := func(name string) cacheguard.Option {
		return cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
			entered.Add(1)
			_, bounded := ctx.Deadline()
			assert.True(t, bounded, "the load timeout is outside")
			return load(context.WithValue(ctx, trail{}, fmt.Sprint(ctx.Value(trail{}), " > ", name)))
		})
	}
	db := newDatabase(1, 2)
	cache := newCache(t, redistest.Start(t).Client(), named("first"), named("second"), cacheguard.WithMaxLoads(1))
	gate := db.hold(t)
	running := start(func() (product, error) {
		return cache.Get(context.WithValue(t.Context(), trail{}, "caller"), 1, func(ctx context.Context, id int64) (product, error) {
			assert.Equal(t, "caller > first > second", ctx.Value(trail{}))
			return db.load(ctx, id)
		})
	})
	gate.holds(t, 1)
	joined, queued := startGet(t.Context(), cache, 1, db), startGet(t.Context(), cache, 2, db)
	eventually(t, "both wait", func() bool { s := cache.Stats(); return s.Queued == 1 && s.Waiting == 3 })
	assert.EqualValues(t, 2, entered.Load(), "a queued load has not reached the guards")

	gate.open()
	for _, call := range []*pending[product]{running, joined, queued} {
		_, err := call.wait(t)
		require.NoError(t, err)
	}
	mustGet(t, cache, 1, db)
	assert.EqualValues(t, 4, entered.Load(), "guards wrap loads, not callers or hits")
}
