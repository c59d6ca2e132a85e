package cacheguard_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// An outage is a Redis that fails one client on demand. The client has go-redis's defaults.
type outage struct {
	server     *redistest.Server
	rdb        redis.UniversalClient
	begin, end func()
}

func refusingNetwork(t *testing.T) outage {
	t.Helper()
	server := redistest.Start(t)
	rdb, network := server.FaultyClient()
	return outage{server, rdb, network.Down, network.Restore}
}

func frozenNetwork(t *testing.T) outage {
	t.Helper()
	server := redistest.Start(t)
	rdb, network := server.FaultyClient()
	return outage{server, rdb, network.Freeze, network.Restore}
}

func killedServer(t *testing.T) outage {
	t.Helper()
	server := redistest.StartReal(t)
	return outage{server.Server, server.Client(), server.Kill, server.Restart}
}

func frozenServer(t *testing.T) outage {
	t.Helper()
	server := redistest.StartReal(t)
	return outage{server.Server, server.Client(), server.Freeze, server.Thaw}
}

func fullServer(t *testing.T) outage {
	t.Helper()
	server := redistest.StartReal(t, redistest.Args("--maxmemory-policy", "noeviction"))
	return outage{server.Server, server.Client(), administer(t, server.Server, "config", "set", "maxmemory", 1), administer(t, server.Server, "config", "set", "maxmemory", 0)}
}

func readOnlyServer(t *testing.T) outage {
	t.Helper()
	server := redistest.StartReal(t)
	return outage{server.Server, server.Client(), demotion(t, server.Server), administer(t, server.Server, "replicaof", "no", "one")}
}

// administer returns a function that runs a command on every master.
func administer(t *testing.T, server *redistest.Server, command ...any) func() {
	t.Helper()
	return func() {
		t.Helper()
		server.Each(func(master *redis.Client) { require.NoError(t, master.Do(t.Context(), command...).Err()) })
	}
}

// demotion makes the server the replica of a master that never answers, so it keeps its data.
func demotion(t *testing.T, server *redistest.Server) func() {
	t.Helper()
	silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	host, port, err := net.SplitHostPort(silent.Addr().String())
	require.NoError(t, err)
	return administer(t, server, "replicaof", host, port)
}

type outages map[string]func(*testing.T) outage

var (
	networkOutages = outages{"refused connections": refusingNetwork, "frozen network": frozenNetwork}
	totalOutages   = outages{"refused connections": refusingNetwork, "frozen network": frozenNetwork, "killed server": killedServer, "frozen server": frozenServer}
)

func (all outages) each(t *testing.T, story func(*testing.T, outage)) {
	t.Helper()
	for name, prepare := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			story(t, prepare(t))
		})
	}
}

// readTraffic reads rows that never change, and remembers what went wrong.
type readTraffic struct {
	t     *testing.T
	reads atomic.Int64
	stop  func()

	mu      sync.Mutex
	err     error
	slowest time.Duration
}

func startReadTraffic(t *testing.T, cache *productCache, load cacheguard.Loader[int64, product], ids []int64) *readTraffic {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var readers sync.WaitGroup
	traffic := &readTraffic{t: t, stop: func() { cancel(); readers.Wait() }}
	t.Cleanup(traffic.stop)
	for first := range 12 {
		readers.Go(func() {
			for i := first; ctx.Err() == nil; i++ {
				id, began := ids[i%len(ids)], time.Now()
				p, err := cache.Get(context.Background(), id, load)
				if err == nil && p.ID != id {
					err = fmt.Errorf("read %+v for id %d", p, id)
				}
				traffic.record(time.Since(began), err)
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	return traffic
}

func (r *readTraffic) record(took time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.slowest = max(r.slowest, took); err != nil {
		r.err = err
	}
	r.reads.Add(1)
}

func (r *readTraffic) await(reads int64) {
	r.t.Helper()
	goal := r.reads.Load() + reads
	eventually(r.t, "reads have gone on", func() bool { return r.reads.Load() >= goal })
}

// finish requires that no read failed, and returns how long the slowest took.
func (r *readTraffic) finish() time.Duration {
	r.t.Helper()
	r.stop()
	require.NoError(r.t, r.err)
	return r.slowest
}

// awaitCached reads id until Redis answers it.
func awaitCached(t *testing.T, cache *productCache, id int64, db *database) product {
	t.Helper()
	var entry cacheguard.Entry[product]
	eventually(t, fmt.Sprint("Redis serves row ", id), func() bool {
		entry = mustGet(t, cache, id, db)
		return entry.Source == cacheguard.FromRedis
	})
	return entry.Value
}

// awaitOpenBreakers reads ids until the cache has given up on every master that holds one.
func awaitOpenBreakers(t *testing.T, cache *productCache, ids []int64, db *database) {
	t.Helper()
	eventually(t, "reads no longer try Redis", func() bool {
		before := cache.Stats().RedisErrors
		_, err := cache.GetMany(t.Context(), ids, db.loadMany)
		require.NoError(t, err)
		after := cache.Stats()
		return after.RedisNodesDown > 0 && after.RedisErrors == before
	})
}

func awaitNonePending(t *testing.T, cache *productCache) {
	t.Helper()
	eventually(t, "no invalidation is pending", func() bool { return cache.Stats().PendingInvalidations == 0 })
}

// linesWith returns the lines of the log that contain part, in any case.
func (l *logs) linesWith(part string) (lines []string) {
	for line := range strings.Lines(l.String()) {
		if strings.Contains(strings.ToLower(line), strings.ToLower(part)) {
			lines = append(lines, line)
		}
	}
	return lines
}

func oneShelf() cacheguard.Option {
	return cacheguard.WithTags(func(int64) []string { return []string{"shelf"} })
}

// productWrites are the ways to tell a cache with oneShelf that a row has changed.
var productWrites = map[string]func(context.Context, *productCache, product) error{
	"Delete":    func(ctx context.Context, c *productCache, p product) error { return c.Delete(ctx, p.ID) },
	"Set":       func(ctx context.Context, c *productCache, p product) error { return c.Set(ctx, p.ID, p) },
	"DeleteTag": func(ctx context.Context, c *productCache, _ product) error { return c.DeleteTag(ctx, "shelf") },
	"Clear":     func(ctx context.Context, c *productCache, _ product) error { return c.Clear(ctx) },
	"Write": func(ctx context.Context, c *productCache, p product) error {
		return c.Write(ctx, []int64{p.ID}, func(context.Context) error { return nil })
	},
}
