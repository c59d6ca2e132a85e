// Package cachetest gives a unit test a real cache on an in-process Redis.
//
//	cache := cachetest.New[int64, Product](t, cacheguard.WithTTL(time.Hour))
//	service := NewService(cache) // a plain *cacheguard.Client[int64, Product]
//
//	redis := cachetest.RedisOf(cache)
//	redis.Advance(time.Hour) // everything has expired
//	redis.Down()             // reads go to the loader
//	redis.Up()
//
// Time stands still between calls of [Redis.Advance], and TTLs have no jitter unless the
// test asks for it, so an entry expires exactly when the test says. Timeouts and the load
// breaker's cooldown stay on the real clock.
//
// What a cache does in the background, it still does there: a refresh, the first build of
// the Bloom filter (call RebuildBloom to wait for one), and the message that takes a write
// to another instance's local tier.
package cachetest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard"
)

// redisTimeout is long, so that a busy test machine does not look like an outage.
const redisTimeout = 3 * time.Second

// TB is the part of [testing.TB] that this package uses.
type TB interface {
	Cleanup(func())
	Fatalf(format string, args ...any)
	Helper()
	Output() io.Writer
}

// homes maps each cache of a running test to its *Redis, so that New can return the
// client itself and not a wrapper.
var homes sync.Map

// New returns a cache named "test" on a Redis of its own, which [RedisOf] controls. The
// cache logs to the test's output and is closed when the test ends. A bad option fails
// the test.
func New[K comparable, V any](t TB, opts ...cacheguard.Option) *cacheguard.Client[K, V] {
	t.Helper()
	return NewRedis(t).New[K, V]("test", opts...)
}

// RedisOf returns the Redis under a cache. It panics unless this package made the cache,
// for a test that is still running.
func RedisOf[K comparable, V any](cache *cacheguard.Client[K, V]) *Redis {
	home, _ := homes.Load(cache)
	r, ok := home.(*Redis)
	if !ok {
		panic("cachetest: RedisOf: the cache is not from cachetest.New or Redis.New, or its test has ended")
	}
	return r
}

// New returns a cache on r, set up as by the function [New]. Caches with one name are
// instances of one cache, as if in different processes.
func (r *Redis) New[K comparable, V any](name string, opts ...cacheguard.Option) *cacheguard.Client[K, V] {
	r.t.Helper()
	defaults := []cacheguard.Option{
		cacheguard.WithClock(r.Now),
		cacheguard.WithJitter(0),
		cacheguard.WithRedisTimeout(redisTimeout),
		cacheguard.WithLogger(slog.New(slog.NewTextHandler(r.t.Output(), nil))),
	}
	rdb := r.Client()
	cache, err := cacheguard.New[K, V](rdb, name, append(defaults, opts...)...)
	if err != nil {
		r.t.Fatalf("cachetest: %v", err)
	}
	homes.Store(cache, r)
	r.t.Cleanup(func() {
		homes.Delete(cache)
		_ = cache.Close() // a test may end with Redis down and invalidations pending
	})

	r.mu.Lock()
	defer r.mu.Unlock()
	r.instances = append(r.instances, &instance{
		stats: cache.Stats,
		// A Delete of no keys does nothing else.
		closed: func() bool { return errors.Is(cache.Delete(context.Background()), cacheguard.ErrClosed) },
		// Only a local tier makes New subscribe.
		hasLocal: rdb.PoolStats().PubSubStats.Created > 0 || cache.Stats().LocalCutOff,
	})
	return cache
}

// An instance is what [Redis.Down] and [Redis.Up] need to know of a cache.
type instance struct {
	stats    func() cacheguard.Stats
	closed   func() bool
	hasLocal bool
}

// cutOff reports whether the cache has noticed an outage. Until it has, its Stats look
// like those of one that has recovered.
func (in *instance) cutOff() bool { return !in.hasLocal || in.stats().LocalCutOff }

func (in *instance) recovered() bool {
	s := in.stats()
	return s.RedisNodesDown == 0 && s.PendingInvalidations == 0 && !s.LocalCutOff
}
