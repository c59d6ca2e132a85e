package cacheguard_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestMain(m *testing.M) {
	// The tests mostly wait for TTLs and leases, so more can run than there are cores.
	// The command line is parsed later, and still has the last word.
	_ = flag.Set("test.parallel", "8")
	os.Exit(redistest.Main(m))
}

// patience bounds every wait for something that should happen. It is long, so that a
// busy machine fails no test; a test that passes never waits it out.
const patience = 20 * time.Second

type product struct {
	ID      int64
	Version int
	Name    string
	Tags    []string
}

type productCache = cacheguard.Client[int64, product]

// newCache returns an instance of the cache "product", which is closed with the test.
// It logs nothing and is patient with a slow Redis, unless opts say otherwise.
func newCache(t testing.TB, rdb redis.UniversalClient, opts ...cacheguard.Option) *productCache {
	t.Helper()
	return newCacheOf[int64, product](t, rdb, "product", opts...)
}

func newCacheOf[K comparable, V any](t testing.TB, rdb redis.UniversalClient, name string, opts ...cacheguard.Option) *cacheguard.Client[K, V] {
	t.Helper()
	defaults := []cacheguard.Option{cacheguard.WithLogger(slog.New(slog.DiscardHandler)), cacheguard.WithRedisTimeout(3 * time.Second)}
	cache, err := cacheguard.New[K, V](rdb, name, append(defaults, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = cache.Close() })
	return cache
}

// database is a source of products that counts its calls, and can fail or be held.
type database struct {
	mu            sync.Mutex
	versions      map[int64]int
	err           error
	gate          *gate
	calls         int
	loads         map[int64]int
	running, peak int
}

// newDatabase returns a database with version 1 of each id.
func newDatabase(ids ...int64) *database {
	db := &database{versions: map[int64]int{}, loads: map[int64]int{}}
	for _, id := range ids {
		db.write(id)
	}
	return db
}

// row returns a version of a product, as the database gives it.
func row(id int64, version int) product {
	return product{ID: id, Version: version, Name: fmt.Sprint("product ", id), Tags: []string{"new"}}
}

// idsUpTo returns 1 to n.
func idsUpTo(n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = int64(i + 1)
	}
	return ids
}

// write inserts or updates a row, and returns it.
func (db *database) write(id int64) product {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.versions[id]++
	return row(id, db.versions[id])
}

func (db *database) remove(id int64) {
	db.mu.Lock()
	defer db.mu.Unlock()
	delete(db.versions, id)
}

// failWith makes every call that begins from now on fail; nil ends that.
func (db *database) failWith(err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.err = err
}

func (db *database) load(ctx context.Context, id int64) (product, error) {
	rows, err := db.loadMany(ctx, []int64{id})
	if p, ok := rows[id]; ok || err != nil {
		return p, err
	}
	return product{}, cacheguard.ErrNotFound
}

// loadMany reads its rows before it waits at the gate, as a slow query does.
func (db *database) loadMany(ctx context.Context, ids []int64) (map[int64]product, error) {
	db.mu.Lock()
	rows := map[int64]product{}
	for _, id := range ids {
		db.loads[id]++
		if version, ok := db.versions[id]; ok {
			rows[id] = row(id, version)
		}
	}
	db.calls++
	db.running++
	db.peak = max(db.peak, db.running)
	gate, err := db.gate, db.err
	db.mu.Unlock()
	defer func() {
		db.mu.Lock()
		defer db.mu.Unlock()
		db.running--
	}()
	if gate != nil {
		select {
		case <-gate.opened:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (db *database) scan(ctx context.Context, add func(int64) error) error {
	db.mu.Lock()
	ids := make([]int64, 0, len(db.versions))
	for id := range db.versions {
		ids = append(ids, id)
	}
	db.mu.Unlock()
	return cacheguard.Keys(ids...)(ctx, add)
}

// counts is what a database has been asked.
type counts struct {
	calls         int // of load and loadMany
	running, peak int // calls at once
}

func (db *database) counts() counts {
	db.mu.Lock()
	defer db.mu.Unlock()
	return counts{db.calls, db.running, db.peak}
}

// loadsOf returns how many calls have asked for id.
func (db *database) loadsOf(id int64) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.loads[id]
}

// A gate holds the calls that began while it was the database's.
type gate struct {
	db     *database
	opened chan struct{}
	once   sync.Once
}

// hold makes calls wait, after they have read their rows, until the gate is opened.
func (db *database) hold(t testing.TB) *gate {
	t.Helper()
	g := &gate{db: db, opened: make(chan struct{})}
	t.Cleanup(g.open)
	db.mu.Lock()
	defer db.mu.Unlock()
	db.gate = g
	return g
}

// holds waits until n calls are running.
func (g *gate) holds(t testing.TB, n int) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " calls are running"), func() bool { return g.db.counts().running >= n })
}

// admitNoMore lets later calls pass, and keeps holding the present ones.
func (g *gate) admitNoMore() {
	g.db.mu.Lock()
	defer g.db.mu.Unlock()
	if g.db.gate == g {
		g.db.gate = nil
	}
}

func (g *gate) open() {
	g.admitNoMore()
	g.once.Do(func() { close(g.opened) })
}

// eventually waits for a condition, which it checks on the test's own goroutine.
func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	tick, deadline := time.NewTicker(2*time.Millisecond), time.Now().Add(patience)
	defer tick.Stop()
	for !condition() {
		require.True(t, (<-tick.C).Before(deadline), "gave up waiting until %s", what)
	}
}

// A pending is a call that runs on a goroutine of its own.
type pending[T any] struct {
	done  chan struct{}
	value T
	err   error
}

func start[T any](f func() (T, error)) *pending[T] {
	p := &pending[T]{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.value, p.err = f()
	}()
	return p
}

func startGet(ctx context.Context, cache *productCache, id int64, db *database) *pending[product] {
	return start(func() (product, error) { return cache.Get(ctx, id, db.load) })
}

func (p *pending[T]) wait(t testing.TB) (T, error) {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		require.FailNow(t, "the call did not return")
	}
	return p.value, p.err
}

// mustGet returns a read that has to succeed.
func mustGet(t testing.TB, cache *productCache, id int64, db *database) cacheguard.Entry[product] {
	t.Helper()
	entry, err := start(func() (cacheguard.Entry[product], error) { return cache.GetEntry(t.Context(), id, db.load) }).wait(t)
	require.NoError(t, err)
	return entry
}

// logs collects what a cache logs.
type logs struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logs) option() cacheguard.Option {
	return cacheguard.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logs) count(part string) int { return strings.Count(l.String(), part) }
