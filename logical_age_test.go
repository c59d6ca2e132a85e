package cacheguard_test

import (
	"errors"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestPromise6BoundedAge(t *testing.T) {
	t.Parallel()
	const ttl, stale = 300 * time.Millisecond, 150 * time.Millisecond
	type opts = []cacheguard.Option
	local, forever := cacheguard.WithLocal(10, time.Hour), cacheguard.WithLogicalExpire(cacheguard.Forever)
	skewed := func(by time.Duration) cacheguard.Option {
		return cacheguard.WithClock(func() time.Time { return time.Now().Add(by) })
	}
	// The writer has the short TTL, and the reader the default of 30 minutes.
	for name, c := range map[string]struct {
		writer, reader opts
		bound          time.Duration
	}{
		"Redis":                             {nil, nil, ttl},
		"local tier":                        {opts{local}, opts{local}, ttl},
		"refresh-ahead":                     {nil, opts{local, cacheguard.WithRefreshAhead(0.5)}, ttl},
		"logical expiry":                    {opts{cacheguard.WithLogicalExpire(stale)}, opts{local, cacheguard.WithLogicalExpire(stale)}, ttl + stale},
		"stale if error":                    {opts{cacheguard.WithStaleIfError(stale)}, opts{local, cacheguard.WithStaleIfError(stale)}, ttl + stale},
		"a reader that wants no staleness":  {opts{forever}, nil, ttl},
		"a reader that wants less":          {opts{forever}, opts{cacheguard.WithLogicalExpire(stale)}, ttl + stale},
		"a reader that wants less on error": {opts{forever}, opts{cacheguard.WithStaleIfError(stale)}, ttl + stale},
		"a reader whose clock is behind":    {opts{skewed(time.Hour)}, opts{local, skewed(-time.Hour)}, ttl},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(1)
			writer, reader := newCache(t, srv.Client(), append(c.writer, cacheguard.WithTTL(ttl))...), newCache(t, srv.Client(), c.reader...)
			mustGet(t, writer, 1, db)
			stored := time.Now()
			db.failWith(errSourceBroken)
			eventually(t, "the value is too old for the reader", func() bool {
				age := time.Since(stored) - 2*time.Millisecond // Redis counts whole milliseconds
				_, err := reader.Get(t.Context(), 1, db.load)
				require.False(t, err == nil && age > c.bound, "got a value aged %v", age)
				return errors.Is(err, errSourceBroken)
			})
		})
	}

	t.Run("a lease does not extend the value under it", func(t *testing.T) {
		t.Parallel()
		srv, db := redistest.Start(t), newDatabase(1)
		cache := newCache(t, srv.Client(), cacheguard.WithTTL(ttl), cacheguard.WithLogicalExpire(stale))
		strict := newCache(t, srv.Client())
		mustGet(t, cache, 1, db)
		stored := time.Now()
		awaitUncached(t, strict, 1)
		gate := db.hold(t)
		startGet(t.Context(), cache, 1, db)
		gate.holds(t, 1)
		awaitUncached(t, cache, 1)
		assert.Less(t, time.Since(stored), 3*time.Second, "it lasted as long as the lease")
	})

	t.Run("the local tier while Redis is down", func(t *testing.T) {
		t.Parallel()
		rdb, network := redistest.Start(t).FaultyClient()
		network.Down()
		var clock steppedClock
		db, cache := newDatabase(1), newCache(t, rdb, local, clock.option(), cacheguard.WithRedisTimeout(10*time.Millisecond))
		holdLocally(t, cache, 1, db)
		clock.step(30 * time.Minute)
		assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source)
	})

	for name, skew := range map[string]time.Duration{"Redis is a year ahead": 8760 * time.Hour, "Redis is a year behind": -8760 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db, stored := miniredis.RunT(t), newDatabase(1), time.Now().Add(skew)
			rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
			t.Cleanup(func() { _ = rdb.Close() })
			cache := newCache(t, rdb, cacheguard.WithTTL(time.Hour), cacheguard.WithJitter(0), cacheguard.WithStaleIfError(time.Hour))
			server.SetTime(stored)
			mustGet(t, cache, 1, db)
			db.failWith(errSourceBroken)

			server.SetTime(stored.Add(59 * time.Minute))
			assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source)
			server.SetTime(stored.Add(119 * time.Minute))
			assert.Equal(t, cacheguard.FromStale, mustGet(t, cache, 1, db).Source)
			server.SetTime(stored.Add(121 * time.Minute))
			_, err := cache.Get(t.Context(), 1, db.load)
			assert.ErrorIs(t, err, errSourceBroken)
		})
	}
}
