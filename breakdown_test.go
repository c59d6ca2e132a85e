//nolint:thelper // the functions that take t here are the bodies of tests
package cacheguard_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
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

func underBothStrategies(t *testing.T, test func(t *testing.T, strategy cacheguard.Option)) {
	t.Helper()
	for name, strategy := range map[string]cacheguard.Option{"mutex": cacheguard.WithMutex(), "singleflight": cacheguard.WithSingleflight()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, strategy)
		})
	}
}

// crowdOn starts n callers of a key that is not cached, and returns when all of them wait.
func crowdOn(t *testing.T, cache *productCache, id int64, db *database, n int) []*pending[product] {
	t.Helper()
	before, callers := cache.Stats().Waiting, make([]*pending[product], n)
	for i := range callers {
		callers[i] = startGet(t.Context(), cache, id, db)
	}
	eventually(t, "the callers wait", func() bool { return cache.Stats().Waiting >= before+n })
	return callers
}

func allReceive[V any](t *testing.T, want V, callers ...*pending[V]) {
	t.Helper()
	for _, caller := range callers {
		got, err := caller.wait(t)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

// headerOf returns the fields of an entry, which are all empty if there is none.
func headerOf(t *testing.T, rdb redis.UniversalClient, key string) (header struct{ token, deadline, flags string }) {
	t.Helper()
	if fields := strings.Split(rdb.Get(t.Context(), key).Val(), "|"); len(fields) > 8 {
		header.token, header.deadline, header.flags = fields[5], fields[6], fields[7]
	}
	return header
}

// untilAwaited returns when Redis has told some instance that another holds the key.
func untilAwaited(t *testing.T, rdb redis.UniversalClient, key string) {
	t.Helper()
	eventually(t, "another instance waits for "+key, func() bool { return strings.HasSuffix(headerOf(t, rdb, key).flags, "w") })
}

func TestPromise2OneLoad(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"in the fleet under the mutex":            func(t *testing.T) { fleetLoads(t, 1) },
		"in the fleet under logical expiry":       func(t *testing.T) { fleetLoads(t, 1, cacheguard.WithLogicalExpire(time.Hour)) },
		"in each process under singleflight":      func(t *testing.T) { fleetLoads(t, 4, cacheguard.WithSingleflight()) },
		"however slow it is":                      aSlowLoadKeepsItsLease,
		"another takes over from a dead process":  aKilledProcessIsTakenOver,
		"a key deleted faster than it loads":      func(t *testing.T) { underBothStrategies(t, deletesOutrunLoads) },
		"a result that is not stored stays local": unstoredResultsStayInTheirProcess,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func fleetLoads(t *testing.T, want int, opts ...cacheguard.Option) {
	t.Helper()
	server, db := redistest.Start(t), newDatabase(1)
	var fleet []*productCache
	for range 4 {
		fleet = append(fleet, newCache(t, server.Client(), opts...))
	}
	for version := 1; version <= 2; version++ {
		gate := db.hold(t)
		var callers []*pending[product]
		for _, cache := range fleet {
			callers = append(callers, crowdOn(t, cache, 1, db, 25)...)
		}
		gate.holds(t, want)
		gate.open()
		allReceive(t, row(1, version), callers...)
		assert.Equal(t, version*want, db.counts().calls)
		db.write(1)
		require.NoError(t, fleet[0].Delete(t.Context(), 1))
	}
}

func aSlowLoadKeepsItsLease(t *testing.T) {
	server, db := redistest.Start(t), newDatabase(1, 2)
	rdb := server.Client()
	a, b := newCache(t, rdb, cacheguard.WithMaxLoads(1)), newCache(t, server.Client())
	gate := db.hold(t)
	running := crowdOn(t, a, 1, db, 1)
	gate.holds(t, 1)
	queued := crowdOn(t, a, 2, db, 1)
	eventually(t, "the second load is queued", func() bool { return a.Stats().Queued == 1 })
	running, queued = append(running, crowdOn(t, b, 1, db, 1)...), append(queued, crowdOn(t, b, 2, db, 1)...)

	// This key outlasts a lease that is not renewed, and the waiter's next look at that.
	require.NoError(t, rdb.Set(t.Context(), "timer", "", rdb.PTTL(t.Context(), "cg:product:2").Val()+time.Second).Err())
	eventually(t, "the first leases would have ended", func() bool { return rdb.Exists(t.Context(), "timer").Val() == 0 })
	gate.open()
	allReceive(t, row(1, 1), running...)
	allReceive(t, row(2, 1), queued...)
	assert.Equal(t, 2, db.counts().calls)
}

const stuckLoaderEnv = "CACHEGUARD_TEST_STUCK_LOADER"

// aKilledProcessIsTakenOver runs itself again, as the process that loads and is killed.
func aKilledProcessIsTakenOver(t *testing.T) {
	if os.Getenv(stuckLoaderEnv) != "" {
		rdb, err := redistest.ClientFromEnv()
		require.NoError(t, err)
		_, _ = newCache(t, rdb).Get(t.Context(), 1, func(context.Context, int64) (product, error) {
			fmt.Println("loading")
			_, err := io.Copy(io.Discard, os.Stdin) // ends with the parent, should that die first
			return product{}, err
		})
		return
	}
	server, db := redistest.Start(t), newDatabase(1)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = append(server.Env(), stuckLoaderEnv+"=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	out, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() })
	allReceive(t, "loading\n", start(func() (string, error) { return bufio.NewReader(out).ReadString('\n') }))

	rdb := server.Client()
	callers := append(crowdOn(t, newCache(t, rdb), 1, db, 5), crowdOn(t, newCache(t, server.Client()), 1, db, 5)...)
	untilAwaited(t, rdb, "cg:product:1")
	require.Zero(t, db.counts().calls)
	require.NoError(t, child.Process.Kill())
	killed := time.Now()

	allReceive(t, row(1, 1), callers...)
	assert.Less(t, time.Since(killed), 5*time.Second)
	assert.Equal(t, 1, db.counts().calls)
}

func deletesOutrunLoads(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1)
	writer := newCache(t, server.Client())
	var callers []*pending[product]
	for range 3 {
		cache := newCache(t, server.Client(), strategy)
		for range 10 {
			callers = append(callers, start(func() (product, error) {
				return cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) {
					p, _ := db.load(ctx, id)
					return p, writer.Delete(t.Context(), id)
				})
			}))
		}
	}
	allReceive(t, row(1, 1), callers...)
	assert.Empty(t, server.Keys(), "no load outlived its Delete")
}

func unstoredResultsStayInTheirProcess(t *testing.T) {
	for name, result := range map[string]struct {
		value string
		err   error
	}{"an error": {err: errQueryFailed}, "a TTL of zero": {value: "fleeting"}, "an altered value": {value: "\xff"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, proceed := redistest.Start(t), make(chan struct{})
			ttl := cacheguard.WithTTLFunc(func(_ int, v string) time.Duration { return map[string]time.Duration{"\xff": time.Hour}[v] })
			var loads [2]atomic.Int64
			var callers []*pending[string]
			for i := range loads {
				cache := newCacheOf[int, string](t, server.Client(), "note", ttl)
				load := func(context.Context, int) (string, error) {
					loads[i].Add(1)
					<-proceed
					return result.value, result.err
				}
				for n := range 5 {
					callers = append(callers, start(func() (string, error) { return cache.Get(t.Context(), 1, load) }))
					eventually(t, "the caller waits", func() bool { return cache.Stats().Waiting > n && loads[0].Load() == 1 })
				}
			}
			untilAwaited(t, server.Client(), "cg:note:1")
			close(proceed)

			for _, caller := range callers {
				got, err := caller.wait(t)
				assert.ErrorIs(t, err, result.err)
				assert.Equal(t, result.value, got)
			}
			assert.Equal(t, []int64{1, 1}, []int64{loads[0].Load(), loads[1].Load()})
			assert.Empty(t, server.Keys())
		})
	}
}

func TestSingleflightNeverWaitsForAnotherProcess(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	a, b := newCache(t, server.Client()), newCache(t, server.Client(), cacheguard.WithSingleflight())
	gate := db.hold(t)
	startGet(t.Context(), a, 1, db)
	gate.holds(t, 1)
	gate.admitNoMore()

	assert.Equal(t, cacheguard.FromLoader, mustGet(t, b, 1, db).Source)
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, b, 1, db).Source, "it stores under the lease that it saw")
}

func TestAWaiterIsWokenByAMessage(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	rdb := server.Client()
	tap := tapInto(rdb)
	holder, waiter := newCache(t, server.Client()), newCache(t, rdb)
	gate := db.hold(t)
	startGet(t.Context(), holder, 1, db)
	gate.holds(t, 1)
	callers := crowdOn(t, waiter, 1, db, 1)
	// Polls slow down. Just after one that was far from the last, only a message is quick.
	last, gap := time.Now(), time.Duration(0)
	eventually(t, "the waiter polls slowly", func() bool {
		if len(tap.take(runsScript)) > 0 {
			last, gap = time.Now(), time.Since(last)
		}
		return gap > 350*time.Millisecond
	})
	gate.open()
	allReceive(t, row(1, 1), callers...)
	assert.Less(t, time.Since(last), 240*time.Millisecond)
}

func TestAWaiterThatHearsNothingPolls(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	rdb, network := server.FaultyClient()
	network.MuteSubscriptions()
	holder, waiter := newCache(t, server.Client()), newCache(t, rdb)
	t.Cleanup(network.Down)
	gate := db.hold(t)
	startGet(t.Context(), holder, 1, db)
	gate.holds(t, 1)
	callers := crowdOn(t, waiter, 1, db, 1)
	untilAwaited(t, rdb, "cg:product:1")

	gate.open()
	allReceive(t, row(1, 1), callers...)
	assert.Equal(t, 1, db.counts().calls)
}

func TestFlushesInMidLoadGoUnnoticed(t *testing.T) {
	t.Parallel()
	for name, flush := range map[string]func(*redistest.Server){"SCRIPT FLUSH": (*redistest.Server).FlushScripts, "FLUSHALL": (*redistest.Server).FlushAll} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase(1, 2)
			a, b := newCache(t, server.Client()), newCache(t, server.Client())
			mustGet(t, a, 2, db)
			gate := db.hold(t)
			callers := crowdOn(t, a, 1, db, 5)
			gate.holds(t, 1)
			callers = append(callers, crowdOn(t, b, 1, db, 5)...)
			untilAwaited(t, server.Client(), "cg:product:1")

			flush(server)
			gate.open()
			allReceive(t, row(1, 1), callers...)
			assert.Equal(t, cacheguard.FromRedis, mustGet(t, a, 1, db).Source)
			assert.Equal(t, map[string]int{"SCRIPT FLUSH": 1, "FLUSHALL": 2}[name], db.loadsOf(1))
			assert.Zero(t, a.Stats().RedisErrors+b.Stats().RedisErrors)
		})
	}
}
