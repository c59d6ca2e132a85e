package cachetest

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/internal/faultnet"
)

const patience = 30 * time.Second

// Redis is an in-process Redis, and the clock of every cache on it. It is safe for
// concurrent use.
type Redis struct {
	t       TB
	server  *miniredis.Miniredis
	network faultnet.Network

	mu        sync.Mutex
	instances []*instance

	clock sync.RWMutex
	now   time.Time
}

// NewRedis starts an empty Redis on a loopback port, for a test with several caches. It
// stops when the test ends.
func NewRedis(t TB) *Redis {
	t.Helper()
	// Entries count in milliseconds, so the clock starts on one.
	r := &Redis{t: t, server: miniredis.NewMiniRedis(), now: time.Now().Truncate(time.Millisecond)}
	r.server.SetTime(r.now)
	if err := r.server.Start(); err != nil {
		t.Fatalf("cachetest: starting Redis on a loopback port: %v", err)
	}
	t.Cleanup(r.server.Close)
	return r
}

// Client returns a new client, which follows [Redis.Down] and is closed when the test
// ends. Code that calls [cacheguard.New] itself can take it, along with
// cacheguard.WithClock(r.Now); [Redis.Up] does not wait for such a cache.
func (r *Redis) Client() *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: r.server.Addr(), Dialer: r.dial, MaxRetries: -1})
	r.t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// dial puts off a refusal until the first command. A failed dial would make go-redis
// back off, log, and after a few of them stop dialling for a second.
func (r *Redis) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := r.network.Dial(ctx, network, addr)
	if err != nil {
		pipe, _ := net.Pipe()
		return refusedConn{pipe, err}, nil
	}
	return conn, nil
}

type refusedConn struct {
	net.Conn
	refusal error
}

func (c refusedConn) Read([]byte) (int, error)  { return 0, c.refusal }
func (c refusedConn) Write([]byte) (int, error) { return 0, c.refusal }

// Now returns the time of Redis and of its caches.
func (r *Redis) Now() time.Time {
	r.clock.RLock()
	defer r.clock.RUnlock()
	return r.now
}

// Advance moves time forward by d: Redis's clock and TTLs, and each cache's local tier,
// rate limit and refresh back-off. To a load that is running it is a pause of that length,
// so after a few seconds its lease is gone and its value is returned but not stored.
func (r *Redis) Advance(d time.Duration) {
	r.t.Helper()
	if d < 0 {
		r.t.Fatalf("cachetest: Advance(%v): time only moves forward", d)
	}
	r.clock.Lock()
	defer r.clock.Unlock()
	r.now = r.now.Add(d)
	// miniredis can tie the two together, but then visits every key on every command.
	r.server.FastForward(d)
	r.server.SetTime(r.now)
}

// Down takes Redis away from every client, and keeps its data. Commands fail at once.
//
// A load that ends while Redis is away leaves its lease behind, as in production. Advance
// by five seconds before the next read of that key, which would wait for the lease to end.
func (r *Redis) Down() {
	r.t.Helper()
	r.change("Down", r.network.Down, (*instance).cutOff)
}

// Up brings Redis back. It returns when every cache uses it again and has made its pending
// invalidations: usually in a tenth of a second, and in about one after a long outage.
func (r *Redis) Up() {
	r.t.Helper()
	r.change("Up", r.network.Restore, (*instance).recovered)
}

// change alters the network, and waits until every open cache has followed.
func (r *Redis) change(name string, alter func(), followed func(*instance) bool) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	alter()
	deadline := time.Now().Add(patience)
	for slices.ContainsFunc(r.instances, func(in *instance) bool { return !in.closed() && !followed(in) }) {
		if time.Now().After(deadline) {
			r.t.Fatalf("cachetest: %s: a cache has not followed in %v; its log is in the test's output", name, patience)
		}
		time.Sleep(time.Millisecond) // a cache shows its state only in its Stats
	}
}
