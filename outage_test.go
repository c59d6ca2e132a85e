package cacheguard_test

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

const (
	outageTimeout = 250 * time.Millisecond
	// outageSlack allows for a busy machine, and is still under go-redis's own read timeout.
	outageSlack = 2 * time.Second
)

//nolint:thelper // each clause is the body of a test
func TestPromise7RedisFailingIsNotAnOutage(t *testing.T) {
	t.Parallel()
	for name, clause := range map[string]func(*testing.T){
		"reads go on under load, and the cache recovers": func(t *testing.T) { totalOutages.each(t, readsOutliveRedis) },
		"an open breaker costs nothing":                  func(t *testing.T) { networkOutages.each(t, openBreakerIsFree) },
		"loads are coalesced and limited":                func(t *testing.T) { networkOutages.each(t, offlineLoadsAreGuarded) },
		"a call costs at most one timeout":               callCostsOneTimeout,
		"full or read-only, it serves hits": func(t *testing.T) {
			outages{"full": fullServer, "read-only": readOnlyServer}.each(t, hitsOutliveWrites)
		},
		"a failed invalidation is reported, ignored meanwhile and retried": failedInvalidationLands,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clause(t)
		})
	}
}

//nolint:thelper // the body of a test
func readsOutliveRedis(t *testing.T, o outage) {
	const maxLoads = 4
	var log logs
	ids := idsUpTo(20)
	db := newDatabase(ids...)
	cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(outageTimeout), cacheguard.WithMaxLoads(maxLoads), log.option())
	for _, id := range ids {
		awaitCached(t, cache, id, db)
	}
	traffic := startReadTraffic(t, cache, db.load, ids)
	traffic.await(50)

	o.begin()
	awaitOpenBreakers(t, cache, ids, db)
	traffic.await(300)
	assert.Less(t, traffic.finish(), outageTimeout+outageSlack)
	assert.LessOrEqual(t, db.counts().peak, maxLoads)

	traffic = startReadTraffic(t, cache, db.load, ids)
	o.end()
	eventually(t, "every breaker has closed", func() bool { return cache.Stats().RedisNodesDown == 0 })
	awaitCached(t, cache, 1, db)
	traffic.finish()

	eventually(t, "the recovery is logged", func() bool { return log.count("level=INFO") > 0 })
	assert.NotEmpty(t, log.linesWith("level=WARN"))
	// Two changes of state for each of a Cluster's masters, and room for a relapse.
	assert.LessOrEqual(t, len(log.linesWith("")), 12, log.String())
}

//nolint:thelper // the body of a test
func openBreakerIsFree(t *testing.T, o outage) {
	db := newDatabase(1)
	cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(outageTimeout))
	awaitCached(t, cache, 1, db)
	o.begin()
	awaitOpenBreakers(t, cache, []int64{1}, db)

	const calls = 100
	began := time.Now()
	for range calls {
		require.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source)
	}
	assert.Less(t, time.Since(began), calls*outageTimeout/10)
}

//nolint:thelper // the body of a test
func offlineLoadsAreGuarded(t *testing.T, o outage) {
	const maxLoads, callersEach = 3, 10
	ids := idsUpTo(8)
	db := newDatabase(ids...)
	cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(outageTimeout), cacheguard.WithMaxLoads(maxLoads))
	awaitCached(t, cache, 1, db)
	o.begin()
	awaitOpenBreakers(t, cache, ids, db)

	before, gate := db.counts().calls, db.hold(t)
	var callers []*pending[product]
	for i := range callersEach * len(ids) {
		callers = append(callers, startGet(t.Context(), cache, ids[i%len(ids)], db))
	}
	gate.holds(t, maxLoads)
	eventually(t, "every caller waits", func() bool { return cache.Stats().Waiting == len(callers) })
	gate.open()
	for i, caller := range callers {
		p, err := caller.wait(t)
		require.NoError(t, err)
		require.Equal(t, row(ids[i%len(ids)], 1), p)
	}
	assert.Equal(t, maxLoads, db.counts().peak)
	// Those who came after a load began cannot share it, and share the next.
	assert.LessOrEqual(t, db.counts().calls-before, 2*len(ids))
}

// Each call is the first to meet the frozen Redis, in a cache whose every part talks to it.
//
//nolint:thelper // the body of a test
func callCostsOneTimeout(t *testing.T) {
	const timeout = 1500 * time.Millisecond
	server, db := redistest.Start(t), newDatabase(idsUpTo(10)...)
	calls := maps.Clone(productWrites)
	calls["Get"] = func(ctx context.Context, c *productCache, p product) error {
		_, err := c.Get(ctx, p.ID, db.load)
		return err
	}
	calls["GetMany"] = func(ctx context.Context, c *productCache, _ product) error {
		_, err := c.GetMany(ctx, idsUpTo(100), db.loadMany)
		return err
	}
	calls["Peek"] = func(ctx context.Context, c *productCache, p product) error {
		_, err := c.Peek(ctx, p.ID)
		return err
	}
	want := map[string]error{"Peek": cacheguard.ErrNotCached, "Get": nil, "GetMany": nil, "Write": nil}

	took := map[string]*pending[time.Duration]{}
	for name, call := range calls {
		rdb, network := server.FaultyClient()
		cache := newCacheOf[int64, product](t, rdb, name, cacheguard.WithRedisTimeout(timeout), oneShelf(),
			cacheguard.WithBloom(100, 0.01, db.scan), cacheguard.WithLocal(100, time.Minute), cacheguard.WithStaleIfError(time.Minute))
		t.Cleanup(network.Restore) // or Close would wait too
		require.NoError(t, cache.RebuildBloom(t.Context()))
		network.Freeze()
		took[name] = start(func() (time.Duration, error) {
			began := time.Now()
			err := call(t.Context(), cache, row(1, 1))
			return time.Since(began), err
		})
	}
	for name, call := range took {
		d, err := call.wait(t)
		wantErr, special := want[name]
		if !special {
			wantErr = cacheguard.ErrNotInvalidated
		}
		assert.ErrorIs(t, err, wantErr, name)
		assert.Less(t, d, 2*timeout, name)
	}
}

//nolint:thelper // the body of a test
func hitsOutliveWrites(t *testing.T, o outage) {
	const cold = 100
	for name, opts := range map[string][]cacheguard.Option{"plain": nil, "tagged": {oneShelf()}, "timed": {cacheguard.WithStaleIfError(time.Hour)}} {
		var log logs
		ids := idsUpTo(20)
		db := newDatabase(append(ids, cold)...)
		cache := newCacheOf[int64, product](t, o.rdb, name, append(opts, log.option())...)
		// A run of nothing but misses, after which a cache might stop trying to read.
		for _, id := range ids {
			mustGet(t, cache, id, db)
		}
		eventually(t, "the last row is stored", func() bool {
			_, err := cache.Peek(t.Context(), 20)
			return err == nil
		})

		o.begin()
		require.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source, name)
		traffic := startReadTraffic(t, cache, db.load, append(ids, cold))
		eventually(t, "Redis has refused to store a row", func() bool { return db.loadsOf(cold) > 3 })
		traffic.await(100)
		traffic.finish()
		for _, id := range ids {
			require.Equal(t, 1, db.loadsOf(id), "%s: row %d was cached", name, id)
		}
		assert.Zero(t, cache.Stats().RedisNodesDown, name)
		assert.Len(t, log.linesWith(""), 1, name)
		assert.Regexp(t, "OOM|READONLY", log.String(), name)

		o.end()
		awaitCached(t, cache, cold, db)
	}
}

func TestLoneCallerKeepsItsDeadlineWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	outages{"network": frozenNetwork, "server": frozenServer}.each(t, func(t *testing.T, o outage) { //nolint:thelper // the body of a test
		db := newDatabase(1)
		cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(patience/2))
		awaitCached(t, cache, 1, db)
		o.begin()
		defer o.end()

		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := cache.Get(ctx, 1, db.load)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Less(t, time.Since(began), outageSlack)
	})
}

func TestNewSucceedsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	totalOutages.each(t, func(t *testing.T, o outage) { //nolint:thelper // the body of a test
		db := newDatabase(1, 2)
		o.begin()
		began := time.Now()
		cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(outageTimeout), oneShelf(),
			cacheguard.WithLocal(10, time.Hour), cacheguard.WithBloom(100, 0.01, db.scan))
		assert.Less(t, time.Since(began), outageTimeout+outageSlack)
		assert.Equal(t, row(1, 1), mustGet(t, cache, 1, db).Value)
		assert.True(t, cache.Stats().LocalCutOff)
		assert.Equal(t, cacheguard.BloomMissing, cache.Stats().Bloom)

		o.end()
		eventually(t, "every part has found Redis", func() bool {
			s := cache.Stats()
			return s.Bloom == cacheguard.BloomReady && !s.LocalCutOff && s.RedisNodesDown == 0
		})
		other := newCache(t, o.server.Client(), oneShelf())
		eventually(t, "it shares entries with the fleet", func() bool {
			stored := cache.Set(t.Context(), 2, row(2, 1))
			_, err := other.Peek(t.Context(), 2)
			return stored == nil && err == nil
		})
	})
}
