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

func startWarm(ctx context.Context, warm func(context.Context, cacheguard.Scan[int64], cacheguard.BatchLoader[int64, product]) error,
	scan cacheguard.Scan[int64], db *database,
) *pending[struct{}] {
	return start(func() (struct{}, error) { return struct{}{}, warm(ctx, scan, db.loadMany) })
}

func TestKeysGivesItsListAndStopsAtAnError(t *testing.T) {
	t.Parallel()
	var given []string
	err := cacheguard.Keys("a", "b", "c")(t.Context(), func(key string) error {
		given = append(given, key)
		return map[string]error{"b": errSourceBroken}[key]
	})
	assert.ErrorIs(t, err, errSourceBroken)
	assert.Equal(t, []string{"a", "b"}, given)
}

func TestWarmLoadsOnlyWhatIsMissingOrExpired(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2, 3)
	cache := newCache(t, srv.Client(), cacheguard.WithLogicalExpire(time.Hour), briefFirstVersion)
	storeExpired(t, srv, cache, db, 1)
	db.write(1)
	db.write(3)
	require.NoError(t, cache.Set(t.Context(), 2, db.write(2)))

	require.NoError(t, cache.Warm(t.Context(), cacheguard.Keys[int64](1, 2, 3, 3, 4), db.loadMany))

	for _, id := range idsUpTo(3) {
		assert.Equal(t, entryOfRow(id, 2, cacheguard.FromRedis), mustGet(t, cache, id, db))
	}
	assert.ErrorIs(t, peekError(cache, 4), cacheguard.ErrNotFound)
	assert.Equal(t, []int{2, 0, 1, 1}, []int{db.loadsOf(1), db.loadsOf(2), db.loadsOf(3), db.loadsOf(4)})
	assert.Equal(t, 2, db.counts().calls)
}

func TestWarmLeavesRoomForLiveTrafficAndScansNoFasterThanItLoads(t *testing.T) {
	t.Parallel()
	db := newDatabase(-1)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithMaxLoads(3))
	var scanned atomic.Int64
	endless := func(_ context.Context, add func(int64) error) (err error) {
		for err == nil {
			err = add(scanned.Add(1))
		}
		return err
	}
	gate := db.hold(t)
	ctx, cancel := context.WithCancel(t.Context())
	warming := startWarm(ctx, cache.Warm, endless, db)
	gate.holds(t, 1)
	gate.admitNoMore()

	assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, -1, db).Source)
	assert.Equal(t, counts{calls: 2, running: 1, peak: 2}, db.counts())
	assert.LessOrEqual(t, scanned.Load(), int64(2000))

	cancel()
	_, err := warming.wait(t)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestWarmStopsWithAFailedScanAndKeepsWhatWasLoaded(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func() error{"error": func() error { return errSourceBroken }, "panic": func() error { panic(errSourceBroken) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cache := newDatabase(1, 2), newCache(t, redistest.Start(t).Client())

			err := cache.Warm(t.Context(), func(ctx context.Context, add func(int64) error) error {
				return errors.Join(db.scan(ctx, add), fail())
			}, db.loadMany)

			assert.ErrorContains(t, err, errSourceBroken.Error())
			assert.NoError(t, errors.Join(peekError(cache, 1), peekError(cache, 2)))
		})
	}
}

func TestWarmReportsWhatStoppedIt(t *testing.T) {
	t.Parallel()
	rdb, network := redistest.Start(t).FaultyClient()
	db, cache := newDatabase(1), newCache(t, rdb, placeholder)

	assert.ErrorContains(t, cache.Warm(t.Context(), nil, db.loadMany), "scan")
	assert.ErrorContains(t, cache.Warm(t.Context(), db.scan, nil), "loader")

	db.failWith(errSourceBroken)
	assert.ErrorIs(t, cache.Warm(t.Context(), db.scan, db.loadMany), errSourceBroken)
	assert.ErrorIs(t, peekError(cache, 1), cacheguard.ErrNotCached)

	db.failWith(nil)
	network.Down()
	assert.Error(t, newCache(t, rdb, cacheguard.WithRedisTimeout(50*time.Millisecond)).Warm(t.Context(), db.scan, db.loadMany))
	assert.Equal(t, 1, db.counts().calls, "nothing is loaded that cannot be stored")
}

func TestDeleteBeatsWarm(t *testing.T) {
	t.Parallel()
	db, cache := newDatabase(1, 2), newCache(t, redistest.Start(t).Client())
	gate := db.hold(t)
	warming := startWarm(t.Context(), cache.Warm, db.scan, db)
	gate.holds(t, 1)

	db.write(1)
	require.NoError(t, cache.Delete(t.Context(), 1))
	gate.open()
	_, err := warming.wait(t)
	require.NoError(t, err)

	assert.Equal(t, row(1, 2), mustGet(t, cache, 1, db).Value)
	assert.Equal(t, entryOfRow(2, 1, cacheguard.FromRedis), mustGet(t, cache, 2, db))
}

func TestALoaderMayWarmItsNeighboursAndItsOwnKey(t *testing.T) {
	t.Parallel()
	db, cache := newDatabase(1, 2), newCache(t, redistest.Start(t).Client())

	p, err := start(func() (product, error) {
		return cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) {
			_ = cache.Warm(ctx, db.scan, db.loadMany) // it may refuse key 1
			return db.load(ctx, id)
		})
	}).wait(t)

	require.NoError(t, err)
	assert.Equal(t, row(1, 1), p)
	assert.NoError(t, peekError(cache, 2))
}

func TestKeepWarmOnThreeInstancesReloadsEachKeyAboutOnceATTL(t *testing.T) {
	t.Parallel()
	const ttl, ttls = 3 * time.Second, 3
	for name, opts := range map[string][]cacheguard.Option{"mutex": nil, "forever": {cacheguard.WithLogicalExpire(cacheguard.Forever)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ids := idsUpTo(10)
			srv, db := redistest.Start(t), newDatabase(ids...)
			var scans atomic.Int64
			flaky := func(ctx context.Context, add func(int64) error) error {
				if scans.Add(1) == 4 {
					return errSourceBroken
				}
				return db.scan(ctx, add)
			}
			for range 3 {
				startWarm(t.Context(), newCache(t, srv.Client(), append(opts, cacheguard.WithTTL(ttl))...).KeepWarm, flaky, db)
			}
			observer, reader := newCache(t, srv.Client()), newCache(t, srv.Client())
			for _, id := range ids {
				awaitCachedVersion(t, observer, id, 1)
			}

			for began, tick := time.Now(), time.Tick(20*time.Millisecond); time.Since(began) < ttls*ttl; <-tick {
				_, err := reader.GetMany(t.Context(), ids, db.loadMany)
				require.NoError(t, err)
				require.Zero(t, reader.Stats().Misses, "a read waited after %v", time.Since(began))
			}

			// Scans a second apart must reload so short a TTL early, and slow ones earlier still, but
			// not once for each instance.
			for _, id := range ids {
				assert.Less(t, db.loadsOf(id)-1, 3*ttls, "reloads of %d", id)
			}
			assert.LessOrEqual(t, float64(scans.Load()), 3*((ttls*ttl).Seconds()+3), "at most one scan a second")
		})
	}
}

func TestKeepWarmCarriesOnAfterAFailureUntilItIsStopped(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		scan cacheguard.Scan[int64] // the first
		stop error
	}{
		"failed scan":    {func(context.Context, func(int64) error) error { return errSourceBroken }, context.Canceled},
		"panicking scan": {func(context.Context, func(int64) error) error { panic(errSourceBroken) }, context.Canceled},
		"failed load":    {cacheguard.Keys[int64](1), cacheguard.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log logs
			var scans atomic.Int64
			db, cache := newDatabase(1), newCache(t, redistest.Start(t).Client(), log.option())
			db.failWith(errSourceBroken)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			keeping := startWarm(ctx, cache.KeepWarm, func(ctx context.Context, add func(int64) error) error {
				if scans.Add(1) == 1 {
					return c.scan(ctx, add)
				}
				db.failWith(nil)
				return db.scan(ctx, add)
			}, db)

			awaitCachedVersion(t, cache, 1, 1)
			assert.Equal(t, 1, log.count("KeepWarm"))
			assert.Contains(t, log.String(), errSourceBroken.Error())

			if errors.Is(c.stop, cacheguard.ErrClosed) {
				require.NoError(t, cache.Close())
			} else {
				cancel()
			}
			_, err := keeping.wait(t)
			assert.ErrorIs(t, err, c.stop)
			assert.EqualValues(t, 2, scans.Load())
		})
	}
}
