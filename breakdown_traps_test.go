//nolint:thelper // the functions that take t here are the bodies of tests
package cacheguard_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func scriptOn(key string) func(redis.Cmder) bool {
	return func(cmd redis.Cmder) bool { return runsScript(cmd) && slices.Contains(cmd.Args(), any(key)) }
}

func TestACallerAfterAForeignDELDoesNotJoinTheOldLoad(t *testing.T) {
	t.Parallel()
	underBothStrategies(t, func(t *testing.T, strategy cacheguard.Option) {
		rdb, db := redistest.Start(t).Client(), newDatabase(1)
		cache := newCache(t, rdb, strategy)
		gate := db.hold(t)
		early := startGet(t.Context(), cache, 1, db)
		gate.holds(t, 1)
		gate.admitNoMore()

		updated := db.write(1)
		require.NoError(t, rdb.Del(t.Context(), "cg:product:1").Err())
		assert.Equal(t, updated, mustGet(t, cache, 1, db).Value)
		gate.open()
		allReceive(t, row(1, 1), early)
		assert.Equal(t, cacheguard.Entry[product]{Value: updated, Source: cacheguard.FromRedis}, mustGet(t, cache, 1, db))
	})
}

func TestACallerAfterADeleteJoinsALoadThatHasNotStarted(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1, 2)
	cache := newCache(t, server.Client(), cacheguard.WithMaxLoads(1))
	gate := db.hold(t)
	startGet(t.Context(), cache, 2, db)
	gate.holds(t, 1)
	callers := crowdOn(t, cache, 1, db, 1)
	eventually(t, "the load is queued", func() bool { return cache.Stats().Queued == 1 })

	updated := db.write(1)
	require.NoError(t, newCache(t, server.Client()).Delete(t.Context(), 1))
	callers = append(callers, crowdOn(t, cache, 1, db, 5)...)
	gate.open()
	allReceive(t, updated, callers...)
	assert.Equal(t, 1, db.loadsOf(1))
}

func TestACallerAfterADeleteDoesNotAcceptAnEarlierClaim(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	rdb, other := server.Client(), newCache(t, server.Client())
	tap := tapInto(rdb)
	cache := newCache(t, rdb, cacheguard.WithRedisTimeout(patience))

	// The read misses, another instance fills, and so the claim finds version 1.
	read, releaseRead := tap.holdReply(t, readsEntries)
	early := startGet(t.Context(), cache, 1, db)
	_, _ = read.wait(t)
	mustGet(t, other, 1, db)
	claim, releaseClaim := tap.holdReply(t, scriptOn("cg:product:1"))
	releaseRead()
	_, _ = claim.wait(t)

	updated := db.write(1)
	require.NoError(t, other.Delete(t.Context(), 1))
	late := crowdOn(t, cache, 1, db, 1)
	releaseClaim()
	allReceive(t, row(1, 1), early)
	allReceive(t, updated, late...)
}

func TestWithoutRedisLateCallersShareTheNextLoad(t *testing.T) {
	t.Parallel()
	rdb, network := redistest.Start(t).FaultyClient(func(o *redis.UniversalOptions) { o.MaxRetries, o.DialerRetries = -1, 1 })
	network.Down()
	cache, db := newCache(t, rdb), newDatabase(1)
	gate := db.hold(t)
	early := startGet(t.Context(), cache, 1, db)
	gate.holds(t, 1)

	updated := db.write(1)
	late := crowdOn(t, cache, 1, db, 20)
	gate.open()
	allReceive(t, row(1, 1), early)
	allReceive(t, updated, late...)
	assert.Equal(t, counts{calls: 2, peak: 1}, db.counts())
}

func TestAReplayedClaimDoesNotRestoreARevokedLease(t *testing.T) {
	t.Parallel()
	underBothStrategies(t, func(t *testing.T, strategy cacheguard.Option) {
		server, db := redistest.Start(t), newDatabase(1)
		rdb := server.Client()
		tap := tapInto(rdb)
		cache := newCache(t, rdb, strategy)
		gate := db.hold(t)
		early := startGet(t.Context(), cache, 1, db)
		gate.holds(t, 1)
		claim := tap.take(scriptOn("cg:product:1"))[0][0]

		updated := db.write(1)
		require.NoError(t, newCache(t, server.Client()).Delete(t.Context(), 1))
		require.NoError(t, server.Client().Do(t.Context(), claim.Args()...).Err())
		require.NotEmpty(t, headerOf(t, rdb, "cg:product:1").token, "the copy was granted a lease")
		gate.open()
		allReceive(t, row(1, 1), early)
		assert.Equal(t, updated, mustGet(t, cache, 1, db).Value)
	})
}

func TestAClaimThatIsSentTwiceDoesNotWaitForItself(t *testing.T) {
	t.Parallel()
	rdb, network := redistest.Start(t).FaultyClient()
	tap, db := tapInto(rdb), newDatabase(1, 2)
	cache := newCache(t, rdb)
	mustGet(t, cache, 2, db)
	read, release := tap.holdReply(t, readsEntries)
	caller := startGet(t.Context(), cache, 1, db)
	_, _ = read.wait(t)
	tap.take(runsScript)

	network.LoseReplies(1)
	release()
	allReceive(t, row(1, 1), caller)
	assert.Len(t, tap.take(scriptOn("cg:product:1")), 2, "a claim and a fill, and no poll")
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source)
}

func TestASingleflightLoadUnderAnothersLeaseIsFencedToo(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	a, b := newCache(t, server.Client()), newCache(t, server.Client(), cacheguard.WithSingleflight())
	gate := db.hold(t)
	first := startGet(t.Context(), a, 1, db)
	gate.holds(t, 1)
	second := startGet(t.Context(), b, 1, db)
	gate.holds(t, 2)

	updated := db.write(1)
	require.NoError(t, a.Delete(t.Context(), 1))
	gate.open()
	allReceive(t, row(1, 1), first, second)
	assert.Equal(t, updated, mustGet(t, b, 1, db).Value)
}

func TestAFailedLoadReleasesOnlyItsOwnLease(t *testing.T) {
	t.Parallel()
	underBothStrategies(t, func(t *testing.T, strategy cacheguard.Option) {
		server, broken, db := redistest.Start(t), newDatabase(), newDatabase(1)
		a, b := newCache(t, server.Client(), strategy), newCache(t, server.Client())
		broken.failWith(errQueryFailed)
		failing, working := broken.hold(t), db.hold(t)
		revoked := startGet(t.Context(), a, 1, broken)
		failing.holds(t, 1)
		require.NoError(t, b.Delete(t.Context(), 1))
		holder := startGet(t.Context(), b, 1, db)
		working.holds(t, 1)

		failing.open()
		_, err := revoked.wait(t)
		require.ErrorIs(t, err, errQueryFailed)
		working.open()
		allReceive(t, row(1, 1), holder)
		assert.Equal(t, cacheguard.FromRedis, mustGet(t, a, 1, db).Source)
	})
}

func TestAWaiterLoadsForItselfAfterTwoRevokedLeases(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	// Each new lease replaces the last at once, so the waiter never finds the key free.
	leaseTo := func(token string) {
		now := rdb.Time(t.Context()).Val().UnixMilli()
		require.NoError(t, rdb.Set(t.Context(), "cg:product:1", storedLease(token, now+7000), 0).Err())
	}
	leaseTo("first")
	caller := startGet(t.Context(), newCache(t, rdb), 1, db)
	untilAwaited(t, rdb, "cg:product:1")
	leaseTo("second")
	untilAwaited(t, rdb, "cg:product:1")
	assert.Zero(t, db.counts().calls)

	gate := db.hold(t)
	leaseTo("third")
	gate.holds(t, 1)
	assert.Equal(t, "third", headerOf(t, rdb, "cg:product:1").token, "it did not wait for that lease to end")
	gate.open()
	allReceive(t, row(1, 1), caller)
}

func TestOneKeyNeverRunsMoreThanTwoLoadsInAProcess(t *testing.T) {
	t.Parallel()
	underBothStrategies(t, func(t *testing.T, strategy cacheguard.Option) {
		rdb, db := redistest.Start(t).Client(), newDatabase(1)
		cache := newCache(t, rdb, strategy)
		gate := db.hold(t)
		var callers []*pending[product]
		for i := range 6 {
			callers = append(callers, crowdOn(t, cache, 1, db, 1)...)
			gate.holds(t, min(i+1, 2))
			if i == 2 {
				eventually(t, "the third load has its lease", func() bool { return headerOf(t, rdb, "cg:product:1").token != "" })
			}
			db.write(1)
			require.NoError(t, cache.Delete(t.Context(), 1))
		}
		gate.open()
		for i, caller := range callers {
			got, err := caller.wait(t)
			require.NoError(t, err)
			assert.GreaterOrEqual(t, got.Version, i+1)
		}
		assert.Equal(t, 2, db.counts().peak)
	})
}

func TestALoadThatWaitsItsTurnRenewsItsLease(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	cache := newCache(t, rdb)
	gate := db.hold(t)
	for running := 1; running <= 2; running++ {
		crowdOn(t, cache, 1, db, 1)
		gate.holds(t, running)
		require.NoError(t, cache.Delete(t.Context(), 1))
	}
	third := crowdOn(t, cache, 1, db, 1)
	eventually(t, "a renewal says that the third load is queued", func() bool {
		return headerOf(t, rdb, "cg:product:1").flags == "q"
	})
	gate.open()
	allReceive(t, row(1, 1), third...)
}

func TestOverlappingBatchesFillTheirOwnKeysBeforeTheyWait(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"in one process", "in two"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase(1, 2, 3)
			a := newCache(t, server.Client())
			b := map[string]*productCache{"in one process": a, "in two": newCache(t, server.Client())}[where]
			gate := db.hold(t)
			first := start(func() (map[int64]product, error) { return a.GetMany(t.Context(), []int64{1, 2}, db.loadMany) })
			gate.holds(t, 1)
			gate.admitNoMore()
			second := start(func() (map[int64]product, error) { return b.GetMany(t.Context(), []int64{2, 3}, db.loadMany) })

			eventually(t, "the second batch has stored its own key", func() bool {
				_, err := a.Peek(t.Context(), 3)
				return err == nil
			})
			gate.open()
			allReceive(t, map[int64]product{1: row(1, 1), 2: row(2, 1)}, first)
			allReceive(t, map[int64]product{2: row(2, 1), 3: row(3, 1)}, second)
			assert.Equal(t, 1, db.loadsOf(2))
		})
	}
}

func TestBatchesInOppositeOrdersLoadEachKeyOnce(t *testing.T) {
	t.Parallel()
	server, ids := redistest.Start(t), idsUpTo(40)
	db := newDatabase(ids...)
	var callers sync.WaitGroup
	for range 3 {
		cache := newCache(t, server.Client())
		for i := range 4 {
			ids := slices.Clone(ids[i*5:])
			if i%2 == 1 {
				slices.Reverse(ids)
			}
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				found, err := cache.GetMany(ctx, ids, db.loadMany)
				assert.NoError(t, err)
				assert.Len(t, found, len(ids))
			})
		}
	}
	callers.Wait()
	for _, id := range ids {
		assert.Equal(t, 1, db.loadsOf(id), "id %d", id)
	}
}
