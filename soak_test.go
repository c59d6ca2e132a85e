package cacheguard_test

import (
	"context"
	"flag"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var soakTime = flag.Duration("soak", 0, "how long TestSoak runs; it is skipped without this")

// TestSoak is not parallel, because it measures the whole process.
func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("needs -soak, as in -soak=20m")
	}
	before := goleak.IgnoreCurrent()
	// As a subtest, it has closed its caches, clients and server when it returns.
	t.Run("faults", soak)
	goleak.VerifyNone(t, before)
}

func soak(t *testing.T) {
	const samples = 20
	var log lineCounter
	server := redistest.StartReal(t)
	h := newHistory(t, server.Server, historyPlan{
		clientOptions: []redistest.ClientOption{smallBuffers},
		options:       soakOptions(&log), localTTL: 200 * time.Millisecond, tags: true, bloom: true, leastRebuilds: 3,
	})
	faults := serverFaults(t, server)
	stopExtras := startSoakExtras(t, h, server.Server)

	var heaps []uint64
	var goroutines []int
	serverFaultCount, networkFaultCount := 0, 0
	for sample := range samples {
		// Writes and Clears hold up the filter's builds, which need their turn too.
		if h.without = nil; sample%2 == 1 {
			h.without = []string{"Write", "Clear"}
		}
		h.run(func(random *rand.Rand) {
			for end := time.Now().Add(*soakTime / samples); time.Now().Before(end) && len(h.found()) == 0; {
				if random.IntN(150) > 0 {
					h.disturb(random)
					networkFaultCount++
					continue
				}
				fault := faults[serverFaultCount%len(faults)]
				fault.begin()
				time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				fault.end()
				serverFaultCount++
			}
		})
		h.settle()
		require.Empty(t, h.found())
		heaps, goroutines = append(heaps, soakHeap()), append(goroutines, runtime.NumGoroutine())
		t.Logf("%2d/%d: %d calls, heap %d KiB, %d goroutines", sample+1, samples, h.calls.Load(), heaps[sample]>>10, goroutines[sample])
	}
	crawled := stopExtras()
	h.verify()
	t.Logf("%d faults of the network or of keys, %d of the server, %d keys crawled, %d lines logged", networkFaultCount, serverFaultCount, crawled, log.Load())

	// The first quarter fills the bounded structures. Pools of connections swing from
	// sample to sample, so each quarter is taken at its lowest, which only a leak raises.
	const quarter = samples / 4
	early, late := slices.Min(heaps[quarter:2*quarter]), slices.Min(heaps[3*quarter:])
	t.Logf("heap: %d KiB in the second quarter, %d KiB in the last", early>>10, late>>10)
	assert.LessOrEqual(t, late, early+early/10, "the heap grows")
	assert.LessOrEqual(t, slices.Min(goroutines[3*quarter:]), slices.Min(goroutines[quarter:2*quarter])+20, "goroutines pile up")
	assert.Positive(t, h.total(func(s cacheguard.Stats) uint64 { return min(s.BloomRejections, s.Refreshes, s.Stale, s.Fallbacks) }))
	assert.NotEmpty(t, h.fleet[0].cache.HotKeys())
}

// smallBuffers keeps go-redis's pools from drowning the heap. They are bounded, but take
// longer than a soak to fill, and by default a connection for pipelines weighs 256 KiB.
func smallBuffers(o *redis.UniversalOptions) {
	o.ReadBufferSize, o.WriteBufferSize = 1024, 1024
	o.PipelineReadBufferSize, o.PipelineWriteBufferSize = 1024, 1024
}

func soakOptions(log *lineCounter) []cacheguard.Option {
	return []cacheguard.Option{
		cacheguard.WithLogger(slog.New(slog.NewTextHandler(log, nil))),
		cacheguard.WithTTL(300 * time.Millisecond), cacheguard.WithRedisTimeout(200 * time.Millisecond),
		cacheguard.WithLogicalExpire(100 * time.Millisecond), cacheguard.WithRefreshAhead(0.3),
		cacheguard.WithStaleIfError(time.Minute), cacheguard.WithSoftTimeout(10 * time.Millisecond), cacheguard.WithFallback(historyFallback),
		cacheguard.WithMaxLoads(6), cacheguard.WithLoadBreaker(0.6, 50*time.Millisecond), cacheguard.WithRateLimit(1000, 100, nil),
		cacheguard.WithReplicaLag(10 * time.Millisecond), cacheguard.WithHotKeys(8),
	}
}

// serverFaults lose no confirmed write, since a restart loses the old entries too.
func serverFaults(t *testing.T, server *redistest.Real) []outage {
	t.Helper()
	return []outage{
		{begin: server.Kill, end: server.Restart},
		{begin: server.Freeze, end: server.Thaw},
		{begin: administer(t, server.Server, "config", "set", "maxmemory", 1), end: administer(t, server.Server, "config", "set", "maxmemory", 0)},
		{begin: demotion(t, server.Server), end: administer(t, server.Server, "replicaof", "no", "one")},
		{begin: server.FlushAll, end: func() {}},
	}
}

// startSoakExtras adds what a history lacks: KeepWarm, and keys that never repeat, without
// which a map that only grows would go unseen.
func startSoakExtras(t *testing.T, h *history, server *redistest.Server) (stop func() (crawled int64)) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var extras sync.WaitGroup
	extras.Go(func() {
		_ = h.fleet[0].cache.KeepWarm(ctx, cacheguard.Keys(idsUpTo(8)...), func(_ context.Context, ids []int64) (map[int64]product, error) {
			return h.ledger.query(ids), nil
		})
	})
	cache := newCacheOf[int64, product](t, server.Client(smallBuffers), "crawled", append(soakOptions(new(lineCounter)), cacheguard.WithLocal(100, time.Minute))...)
	var id int64
	extras.Go(func() {
		for ; ctx.Err() == nil; id++ {
			p, err := cache.Get(context.Background(), id, func(_ context.Context, id int64) (product, error) { return row(id, 1), nil })
			if assert.NoError(t, err) && p.Version != -1 {
				assert.Equal(t, row(id, 1), p)
			}
			if id%4 == 0 {
				_ = cache.Delete(ctx, id) // it fails while Redis is away, and is retried
				time.Sleep(4 * time.Millisecond)
			}
		}
	})
	stop = func() int64 {
		cancel()
		extras.Wait()
		return id
	}
	t.Cleanup(func() { stop() })
	return stop
}

func soakHeap() uint64 {
	// The second collection empties the pools that the first only aged.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// lineCounter takes a log without keeping it, which would look like a leak.
type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}
