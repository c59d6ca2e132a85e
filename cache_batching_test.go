package cacheguard_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// A wiretap is a go-redis hook that records round trips, and can hold back a reply.
type wiretap struct {
	mu    sync.Mutex
	trips [][]redis.Cmder
	pause func(cmd redis.Cmder)
}

func tapInto(rdb redis.UniversalClient) *wiretap {
	tap := &wiretap{}
	rdb.AddHook(tap)
	return tap
}

func (*wiretap) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *wiretap) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		w.record([]redis.Cmder{cmd}, err)
		return err
	}
}

func (w *wiretap) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		w.record(cmds, err)
		return err
	}
}

func (w *wiretap) record(cmds []redis.Cmder, err error) {
	if !readsEntries(cmds[0]) && !runsScript(cmds[0]) || redis.HasErrorPrefix(err, "NOSCRIPT") {
		return
	}
	w.mu.Lock()
	w.trips = append(w.trips, slices.Clone(cmds))
	pause := w.pause
	w.mu.Unlock()
	if pause != nil {
		pause(cmds[0])
	}
}

// take returns the round trips of a kind since the last call.
func (w *wiretap) take(kind func(redis.Cmder) bool) [][]redis.Cmder {
	w.mu.Lock()
	defer w.mu.Unlock()
	trips := slices.DeleteFunc(w.trips, func(trip []redis.Cmder) bool { return !kind(trip[0]) })
	w.trips = nil
	return trips
}

// holdReply lets Redis run the next command of a kind, and keeps its reply from the cache.
func (w *wiretap) holdReply(t testing.TB, kind func(redis.Cmder) bool) (held *pending[redis.Cmder], release func()) {
	t.Helper()
	held, released := &pending[redis.Cmder]{done: make(chan struct{})}, make(chan struct{})
	first := make(chan struct{}, 1)
	first <- struct{}{}
	close(first)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pause = func(cmd redis.Cmder) {
		if !kind(cmd) {
			return
		}
		if _, isFirst := <-first; isFirst {
			held.value = cmd
			close(held.done)
			<-released
		}
	}
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return held, release
}

func readsEntries(cmd redis.Cmder) bool { return cmd.Name() == "mget" || cmd.Name() == "get" }

func runsScript(cmd redis.Cmder) bool { return cmd.Name() == "evalsha" || cmd.Name() == "eval" }

// readTogether reads each id on a goroutine of its own, and expects its first version.
func readTogether(t *testing.T, cache *productCache, db *database, ids []int64) {
	t.Helper()
	callers := make([]*pending[product], len(ids))
	for i, id := range ids {
		callers[i] = startGet(t.Context(), cache, id, db)
	}
	for i, caller := range callers {
		allReceive(t, row(ids[i], 1), caller)
	}
}

func TestConcurrentCallsLeaveInBatches(t *testing.T) {
	t.Parallel()
	server, ids := redistest.Start(t), idsUpTo(200)
	rdb, network := server.FaultyClient()
	tap, db := tapInto(rdb), newDatabase(ids...)
	cache := newCache(t, rdb, cacheguard.WithMaxLoads(len(ids)), cacheguard.WithRedisTimeout(patience))
	network.Delay(50 * time.Millisecond)

	readTogether(t, cache, db, ids)
	assert.Less(t, len(tap.take(runsScript)), len(ids), "round trips for 200 claims and 200 fills")

	mustGet(t, cache, 1, db) // until its next hit, a cold cache claims without reading
	readTogether(t, cache, db, ids)
	reads := tap.take(readsEntries)
	require.NotEmpty(t, reads)
	assert.Less(t, len(reads), len(ids)/2, "round trips for 200 hits")
	if !server.IsCluster() {
		assert.Equal(t, "mget", slices.MaxFunc(reads, func(a, b []redis.Cmder) int { return len(a[0].Args()) - len(b[0].Args()) })[0].Name())
	}

	readTogether(t, cache, db, slices.Repeat([]int64{1}, len(ids)))
	keys := 0
	for _, cmd := range slices.Concat(tap.take(readsEntries)...) {
		keys += len(cmd.Args()) - 1
	}
	assert.Less(t, keys, len(ids)/2, "reads of one hot key for 200 hits")
	assert.Equal(t, len(ids), db.counts().calls)
}

func TestAHitIsOnePlainRead(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	tap := tapInto(rdb)
	cache := newCache(t, rdb)
	mustGet(t, cache, 1, db)
	tap.take(readsEntries)

	mustGet(t, cache, 1, db)
	// On Cluster a new client also asks, once and in the background, whether there is a filter.
	cmds := slices.Concat(tap.take(func(cmd redis.Cmder) bool { return slices.Contains(cmd.Args(), "cg:product:1") })...)
	require.Len(t, cmds, 1)
	assert.True(t, readsEntries(cmds[0]), cmds[0].Name())
}

func TestACallerNeverJoinsAReadThatHasLeft(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	rdb, writer := server.Client(), newCache(t, server.Client())
	tap := tapInto(rdb)
	cache := newCache(t, rdb, cacheguard.WithRedisTimeout(2*patience))
	mustGet(t, cache, 1, db)
	held, release := tap.holdReply(t, readsEntries)
	early := startGet(t.Context(), cache, 1, db)
	_, _ = held.wait(t)

	updated := db.write(1)
	require.NoError(t, writer.Delete(t.Context(), 1))
	assert.Equal(t, updated, mustGet(t, cache, 1, db).Value)
	release()
	allReceive(t, row(1, 1), early)
}

func TestAColdCacheStillFindsWhatOthersHaveStored(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(idsUpTo(41)...)
	cache := newCache(t, server.Client())
	mustGet(t, newCache(t, server.Client()), 41, db)
	for _, id := range idsUpTo(40) {
		mustGet(t, cache, id, db)
	}

	assert.Equal(t, cacheguard.Entry[product]{Value: row(41, 1), Source: cacheguard.FromRedis}, mustGet(t, cache, 41, db))
	assert.Equal(t, cacheguard.Stats{Misses: 40, Loads: 40, RedisHits: 1}, cache.Stats())
}
