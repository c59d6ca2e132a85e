package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var errSourceBroken = errors.New("the source is broken")

// briefFirstVersion expires version 1 of a row at once and keeps later ones, so that a
// test sees one expiry however slowly it runs.
var briefFirstVersion = cacheguard.WithTTLFunc(func(_ int64, p product) time.Duration {
	if p.Version == 1 {
		return 10 * time.Millisecond
	}
	return time.Hour
})

// storeExpired loads version 1 of each id under briefFirstVersion, and waits until it has expired.
func storeExpired(t *testing.T, srv *redistest.Server, cache *productCache, db *database, ids ...int64) {
	t.Helper()
	_, err := cache.GetMany(t.Context(), ids, db.loadMany)
	require.NoError(t, err)
	strict := newCache(t, srv.Client())
	for _, id := range ids {
		awaitUncached(t, strict, id)
	}
}

func peekError(cache *productCache, id int64) error {
	_, err := cache.Peek(context.Background(), id)
	return err
}

func awaitUncached(t *testing.T, cache *productCache, id int64) {
	t.Helper()
	eventually(t, fmt.Sprint(id, " is not cached"), func() bool { return errors.Is(peekError(cache, id), cacheguard.ErrNotCached) })
}

func awaitCachedVersion(t *testing.T, cache *productCache, id int64, version int) {
	t.Helper()
	eventually(t, fmt.Sprint(id, " has version ", version), func() bool {
		p, err := cache.Peek(t.Context(), id)
		return err == nil && p.Version == version
	})
}

// awaitNoLoads waits until the loads that have begun have ended, stored or not.
func awaitNoLoads(t *testing.T, cache *productCache) {
	t.Helper()
	eventually(t, "every load has ended", func() bool { s := cache.Stats(); return s.WaitingKeys+s.Waiting+s.Loading == 0 })
}

func entryOfRow(id int64, version int, from cacheguard.Source) cacheguard.Entry[product] {
	return cacheguard.Entry[product]{Value: row(id, version), Source: from}
}

// A steppedClock stands still until the test moves it.
type steppedClock struct{ elapsed atomic.Int64 }

func (c *steppedClock) option() cacheguard.Option {
	began := time.Now()
	return cacheguard.WithClock(func() time.Time { return began.Add(time.Duration(c.elapsed.Load())) })
}

func (c *steppedClock) step(d time.Duration) { c.elapsed.Add(int64(d)) }

func TestLogicalExpireAnswersAtOnceWhileOneInstanceReloads(t *testing.T) {
	t.Parallel()
	for name, maxStale := range map[string]time.Duration{"an hour": time.Hour, "forever": cacheguard.Forever} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(1)
			var fleet [3]*productCache
			for i := range fleet {
				fleet[i] = newCache(t, srv.Client(), cacheguard.WithLogicalExpire(maxStale), briefFirstVersion)
			}
			storeExpired(t, srv, fleet[0], db, 1)
			db.write(1)

			gate := db.hold(t)
			for i := range 30 {
				require.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, fleet[i%3], 1, db))
			}
			gate.holds(t, 1)
			assert.EqualValues(t, 10, fleet[0].Stats().Stale)
			gate.open()

			for _, cache := range fleet {
				awaitCachedVersion(t, cache, 1, 2)
				assert.Equal(t, entryOfRow(1, 2, cacheguard.FromRedis), mustGet(t, cache, 1, db))
			}
			eventually(t, "the refresh is counted", func() bool {
				return fleet[0].Stats().Refreshes+fleet[1].Stats().Refreshes+fleet[2].Stats().Refreshes == 1
			})
			assert.Equal(t, 2, db.loadsOf(1))
		})
	}
}

func TestForeverKeepsValuesWithoutATTLButNotAbsence(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	cache := newCache(t, rdb, cacheguard.WithLogicalExpire(cacheguard.Forever))
	_, err := cache.GetMany(t.Context(), []int64{1, 3}, db.loadMany)
	require.NoError(t, err)
	require.NoError(t, cache.Set(t.Context(), 2, row(2, 1)))

	left := timesToLive(t, rdb, idsUpTo(3))
	assert.Equal(t, []time.Duration{-1, -1}, left[:2])
	assert.InDelta(t, 45, left[2].Seconds(), 15, "a crawler must not fill Redis for good")
}

func TestRefreshAheadReloadsOnlyInTheLastShareOfTheTTL(t *testing.T) {
	t.Parallel()
	for name, tier := range map[string][]cacheguard.Option{"Redis": nil, "local": {cacheguard.WithLocal(10, time.Hour)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(1)
			early := newCache(t, srv.Client(), append(tier, cacheguard.WithRefreshAhead(0.5))...)
			for range 20 {
				mustGet(t, early, 1, db)
			}
			awaitNoLoads(t, early)
			require.Equal(t, 1, db.loadsOf(1))

			// All but the first 0.2 s of the 30 minutes is its last share.
			late := newCache(t, srv.Client(), append(tier, cacheguard.WithRefreshAhead(0.9999))...)
			db.write(1)
			gate := db.hold(t)
			eventually(t, "a read has started the refresh", func() bool {
				require.Equal(t, row(1, 1), mustGet(t, late, 1, db).Value)
				return db.counts().running == 1
			})
			assert.Equal(t, entryOfRow(1, 1, cacheguard.FromRedis), mustGet(t, late, 1, db))
			gate.open()
			awaitCachedVersion(t, late, 1, 2)
			assert.Equal(t, 2, db.loadsOf(1))
			assert.Zero(t, late.Stats().Misses)
		})
	}
}

func TestAFullRefreshPoolSkipsTheRefreshAndLeavesNoLease(t *testing.T) {
	t.Parallel()
	for maxLoads, pool := range map[int]int{2: 1, 9: 3} {
		t.Run(fmt.Sprint(maxLoads, " slots"), func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(idsUpTo(10)...)
			rdb := srv.Client()
			cache := newCache(t, rdb, cacheguard.WithLogicalExpire(time.Hour), cacheguard.WithMaxLoads(maxLoads), briefFirstVersion)
			storeExpired(t, srv, cache, db, idsUpTo(9)...)
			db.write(9)
			before := rdb.Get(t.Context(), "cg:product:9").Val()

			gate := db.hold(t)
			for _, id := range idsUpTo(9) {
				require.Equal(t, entryOfRow(id, 1, cacheguard.FromStale), mustGet(t, cache, id, db))
			}
			gate.holds(t, pool)
			gate.admitNoMore()
			assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 10, db).Source, "live traffic has room")
			assert.Equal(t, pool, db.counts().running)
			assert.Equal(t, before, rdb.Get(t.Context(), "cg:product:9").Val())

			gate.open()
			eventually(t, "a later read has refreshed it", func() bool { return mustGet(t, cache, 9, db).Value.Version == 2 })
		})
	}
}

func TestAFailedRefreshIsTriedAgainWithABackOff(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	var clock steppedClock
	var log logs
	cache := newCache(t, srv.Client(), cacheguard.WithLogicalExpire(time.Hour), briefFirstVersion, clock.option(), log.option())
	storeExpired(t, srv, cache, db, 1)
	db.write(1)
	db.failWith(errSourceBroken)

	// Ten seconds of reads, ten a second. A fixed pause would start 30 loads or more.
	for range 100 {
		require.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, cache, 1, db))
		awaitNoLoads(t, cache)
		clock.step(100 * time.Millisecond)
	}
	assert.InDelta(t, 6, cache.Stats().LoadErrors, 4)
	assert.Equal(t, 1, log.count(errSourceBroken.Error()))

	db.failWith(nil)
	eventually(t, "the refresh has succeeded", func() bool {
		clock.step(time.Second)
		return mustGet(t, cache, 1, db).Value.Version == 2
	})
}

func TestDeleteBeatsARefresh(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	cache := newCache(t, srv.Client(), cacheguard.WithLogicalExpire(cacheguard.Forever), briefFirstVersion)
	storeExpired(t, srv, cache, db, 1)
	db.write(1)
	gate := db.hold(t)
	mustGet(t, cache, 1, db)
	gate.holds(t, 1)

	db.write(1)
	require.NoError(t, newCache(t, srv.Client()).Delete(t.Context(), 1))
	gate.open()
	awaitNoLoads(t, cache)

	assert.Equal(t, entryOfRow(1, 3, cacheguard.FromLoader), mustGet(t, cache, 1, db))
}

func TestARefreshOutlivesItsRequestAndReloadsOnlyWhatExpired(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2, 3)
	cache := newCache(t, srv.Client(), cacheguard.WithLogicalExpire(time.Hour), briefFirstVersion)
	storeExpired(t, srv, cache, db, 1, 2)
	require.NoError(t, cache.Set(t.Context(), 3, db.write(3)))
	db.write(1)
	db.remove(2)

	type tenant struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), tenant{}, "acme"))
	gate := db.hold(t)
	found, err := cache.GetMany(ctx, idsUpTo(3), func(ctx context.Context, ids []int64) (map[int64]product, error) {
		assert.Equal(t, "acme", ctx.Value(tenant{}))
		assert.ElementsMatch(t, []int64{1, 2}, ids)
		return db.loadMany(ctx, ids)
	})
	cancel()
	require.NoError(t, err)
	assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 1), 3: row(3, 2)}, found)

	gate.open()
	awaitCachedVersion(t, cache, 1, 2)
	eventually(t, "the removed row is absent", func() bool { return errors.Is(peekError(cache, 2), cacheguard.ErrNotFound) })
}
