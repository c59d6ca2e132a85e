package cacheguard_test

import (
	"context"
	"errors"
	"runtime"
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

func TestOneInstanceBuildsTheFilterAndUntilThenAllIsLetThrough(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	fleet := []*productCache{source.filtered(t, srv.Client()), source.filtered(t, srv.Client()), source.filtered(t, srv.Client())}
	gate := source.stall(t)
	for _, cache := range fleet {
		require.False(t, filterRejects(cache, neverInserted))
	}
	gate.holds(t, 1)
	gate.admitNoMore()

	for _, cache := range fleet {
		_, err := cache.Get(t.Context(), neverInserted, source.db.load)
		assert.ErrorIs(t, err, cacheguard.ErrNotFound)
		assert.Equal(t, cacheguard.BloomMissing, cache.Stats().Bloom)
	}
	assert.Equal(t, 3, source.db.loadsOf(neverInserted))

	gate.open()
	awaitFilter(t, fleet...)
	assert.Equal(t, cacheguard.BloomReady, fleet[0].Stats().Bloom)
	assert.EqualValues(t, 1, source.runs.Load())
}

func TestARebuildHasNoGapAndKeepsTheWritesMadeDuringIt(t *testing.T) {
	t.Parallel()
	for name, capacity := range map[string]uint{"same size": 300, "another size": 5000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, source := redistest.Start(t), &census{db: newDatabase(1, 2)}
			reader, writer := source.filtered(t, srv.Client()), newCache(t, srv.Client())
			awaitFilter(t, reader)
			source.db.remove(2)
			builder, gate := source.filtered(t, srv.Client(), cacheguard.WithBloom(capacity, 0.01, source.scan)), source.stall(t)
			rebuild := startRebuild(t.Context(), builder)
			gate.holds(t, 1)

			source.db.write(3) // behind the scan
			require.NoError(t, writer.Delete(t.Context(), 3))
			assert.False(t, filterRejects(reader, 3))
			assert.True(t, filterRejects(reader, neverInserted), "the old filter serves meanwhile")
			gate.open()
			_, err := rebuild.wait(t)
			require.NoError(t, err)
			require.NoError(t, writer.Delete(t.Context(), source.db.write(4).ID))

			assert.True(t, filterRejects(builder, 2), "the removed row has left the filter")
			eventually(t, "the reader has the new filter", func() bool {
				for _, id := range []int64{1, 3, 4} {
					require.False(t, filterRejects(reader, id) || filterRejects(builder, id), "row %d", id)
				}
				return filterRejects(reader, 2)
			})
			assert.EqualValues(t, 2, source.runs.Load())
		})
	}
}

func TestAFilterBuiltInsideAWriteDoesNotHideItsInsert(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	reader := source.filtered(t, srv.Client())

	require.NoError(t, newCache(t, srv.Client()).Write(t.Context(), []int64{2}, func(context.Context) error {
		require.NoError(t, reader.RebuildBloom(t.Context()))
		source.db.write(2)
		assert.False(t, filterRejects(reader, 2), "the writer could die here")
		return nil
	}))
}

func TestPromise4AScanThatDoesNotFinishNeverBecomesTheFilter(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(cancel func()) error{
		"error":  func(func()) error { return errSourceBroken },
		"panic":  func(func()) error { panic(errSourceBroken) },
		"Goexit": func(func()) error { runtime.Goexit(); return nil },
		// A loop over rows ends like this when nobody checks their error.
		"cut short": func(cancel func()) error { cancel(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source := &census{db: newDatabase(1, 2)}
			cache := source.filtered(t, redistest.Start(t).Client())
			require.NoError(t, cache.RebuildBloom(t.Context()))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			source.override.Store(new(func(_ context.Context, add func(int64) error) error { return errors.Join(add(1), end(cancel)) }))

			_, err := startRebuild(ctx, cache).wait(t)

			assert.Error(t, err)
			assert.False(t, filterRejects(cache, 2))
			assert.True(t, filterRejects(cache, neverInserted), "the old filter stays")
			source.override.Store(nil)
			assert.NoError(t, cache.RebuildBloom(t.Context()))
		})
	}
}

func TestAFailedFirstBuildIsLoggedAndTriedAgain(t *testing.T) {
	t.Parallel()
	var log logs
	source := &census{db: newDatabase(1)}
	source.override.Store(new(func(context.Context, func(int64) error) error { return errSourceBroken }))
	cache := source.filtered(t, redistest.Start(t).Client(), log.option())

	eventually(t, "the failure is logged", func() bool {
		require.False(t, filterRejects(cache, 1))
		return log.count(errSourceBroken.Error()) == 1
	})
	source.override.Store(nil)
	awaitFilter(t, cache)
}

func TestABuildThatLosesItsJournalOfWritesIsNotUsed(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	cache, gate := source.filtered(t, srv.Client()), source.stall(t)
	rebuild := startRebuild(t.Context(), cache)
	gate.holds(t, 1)
	require.NoError(t, cache.Delete(t.Context(), source.db.write(2).ID))

	require.EqualValues(t, 1, srv.Client().Del(t.Context(), productFilterKey+":journal").Val())
	gate.open()
	_, err := rebuild.wait(t)

	require.NoError(t, err)
	assert.False(t, filterRejects(cache, 2))
	assert.True(t, filterRejects(cache, neverInserted))
}

func TestAnOverfullFilterIsRebuiltLarger(t *testing.T) {
	t.Parallel()
	source := &census{db: newDatabase(idsUpTo(5000)...)}
	cache := source.filtered(t, redistest.Start(t).Client())

	eventually(t, "it stops nine absent ids in ten", func() bool {
		rejected := 0
		for id := range int64(10) {
			if filterRejects(cache, neverInserted+id) {
				rejected++
			}
		}
		return rejected >= 9
	})
	assert.False(t, filterRejects(cache, 5000))
	assert.EqualValues(t, 2, source.runs.Load())
}

func TestTheFilterIsRebuiltOnScheduleOnceForTheFleet(t *testing.T) {
	t.Parallel()
	const every = 300 * time.Millisecond
	srv, source, began := redistest.Start(t), &census{db: newDatabase(idsUpTo(3)...)}, time.Now()
	var fleet []*productCache
	for range 3 {
		fleet = append(fleet, source.filtered(t, srv.Client(), cacheguard.WithBloomRebuild(every)))
	}
	awaitFilter(t, fleet...)

	for i, cache := range fleet {
		source.db.remove(int64(i + 1))
		eventually(t, "the removed row is rejected", func() bool { return filterRejects(cache, int64(i+1)) })
	}

	assert.LessOrEqual(t, source.runs.Load(), int64(time.Since(began)/every)+1)
}

func TestClearDuringABuildStartsItAgain(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	cache, gate := source.filtered(t, srv.Client()), source.stall(t)
	require.False(t, filterRejects(cache, 2))
	gate.holds(t, 1)

	source.db.write(2) // a bulk import, behind the scan
	require.NoError(t, newCache(t, srv.Client()).Clear(t.Context()))
	gate.open()

	awaitFilter(t, cache)
	assert.False(t, filterRejects(cache, 2))
}

func TestAnotherInstanceTakesOverFromABuilderThatDied(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	rdb, network := srv.FaultyClient()
	gate := source.stall(t)
	startRebuild(t.Context(), source.filtered(t, rdb))
	gate.holds(t, 1)
	gate.admitNoMore()

	network.Down()

	awaitFilter(t, source.filtered(t, srv.Client()))
}

func TestAFilterThatKeepsGettingLostIsRebuiltAtABoundedRate(t *testing.T) {
	t.Parallel()
	rdb, source := redistest.Start(t).Client(), &census{db: newDatabase(1)}
	cache := source.filtered(t, rdb)
	awaitFilter(t, cache)

	for began, tick := time.Now(), time.Tick(10*time.Millisecond); time.Since(began) < time.Second; <-tick {
		require.NoError(t, rdb.Del(t.Context(), productFilterKey).Err())
		filterRejects(cache, neverInserted) // notices the loss
	}

	assert.LessOrEqual(t, source.runs.Load(), int64(6))
}

func TestAScheduledBuildThatKeepsFailingToCommitScansAtABoundedRate(t *testing.T) {
	t.Parallel()
	rdb, source := redistest.Start(t).Client(), &census{db: newDatabase(1)}
	cache := source.filtered(t, rdb, cacheguard.WithBloomRebuild(10*time.Millisecond))
	awaitFilter(t, cache)
	var doomed atomic.Int64

	source.override.Store(new(func(ctx context.Context, _ func(int64) error) error {
		doomed.Add(1)
		return rdb.Del(ctx, productFilterKey+":draft").Err() // evicted
	}))

	assert.Never(t, func() bool { return doomed.Load() > 7 }, 1500*time.Millisecond, 20*time.Millisecond)
	assert.Positive(t, doomed.Load())
	assert.False(t, filterRejects(cache, 1))
}

func TestAScanOfALaggingReplicaDoesNotHideAnInsert(t *testing.T) {
	t.Parallel()
	const lag = 500 * time.Millisecond
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		if strings.HasSuffix(t.Name(), "DeleteTag") {
			return // a tag does not name the new key
		}
		source := &census{db: newDatabase(1)}
		cache := source.filtered(t, redistest.Start(t).Client(), cacheguard.WithReplicaLag(lag))
		arrives := time.Now().Add(lag - 5*time.Millisecond)
		source.override.Store(new(func(ctx context.Context, add func(int64) error) error {
			if time.Now().After(arrives) {
				source.db.write(2)
			}
			return source.db.scan(ctx, add)
		}))
		require.NoError(t, announce(t.Context(), cache, row(2, 1)))

		require.NoError(t, cache.RebuildBloom(t.Context()))

		assert.False(t, filterRejects(cache, 2))
	})
}

func TestDelayedCopiesOfABuildsCommandsLoseNoLaterInsert(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	rdb := srv.Client()
	replay := recordScripts(t, rdb, srv.Client())
	builder, reader := source.filtered(t, rdb), source.filtered(t, srv.Client())
	require.NoError(t, builder.RebuildBloom(t.Context()))
	require.NoError(t, builder.Close())
	awaitFilter(t, reader)
	require.NoError(t, reader.Delete(t.Context(), source.db.write(2).ID))

	replay()

	assert.False(t, filterRejects(reader, 2))
}

func TestPromise4AFilterThatHasGoneBackwardsIsNotUsed(t *testing.T) {
	t.Parallel()
	srv, source := redistest.StartReal(t), &census{db: newDatabase(1)}
	rdb := srv.Client()
	cache := source.filtered(t, rdb)
	awaitFilter(t, cache)
	snapshot := rdb.Get(t.Context(), productFilterKey).Val()
	require.NoError(t, cache.Delete(t.Context(), source.db.write(2).ID))

	// The witness sees the filter with the insert in it.
	witness := source.filtered(t, rdb)
	awaitFilter(t, witness)
	// A failover to a replica that lacks the insert, and that cannot take writes yet.
	_, err := rdb.TxPipelined(t.Context(), func(tx redis.Pipeliner) error {
		tx.Set(t.Context(), productFilterKey, snapshot, time.Hour)
		return tx.ConfigSet(t.Context(), "min-replicas-to-write", "1").Err()
	})
	require.NoError(t, err)
	eventually(t, "the old filter is out of use", func() bool {
		return witness.Stats().Bloom == cacheguard.BloomMissing || source.runs.Load() > 1 // Redis 6.2 lets scripts write
	})

	require.NoError(t, rdb.ConfigSet(t.Context(), "min-replicas-to-write", "0").Err())
	awaitFilter(t, witness)
	assert.Greater(t, source.runs.Load(), int64(1))
	assert.False(t, filterRejects(witness, 2))
}
