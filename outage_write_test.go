package cacheguard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

//nolint:thelper // the body of a test
func failedInvalidationLands(t *testing.T) {
	for name, write := range productWrites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A read-only server goes on offering the old entry, which is what must be ignored.
			outages{"refused connections": refusingNetwork, "read-only": readOnlyServer}.each(t, func(t *testing.T, o outage) {
				var log logs
				db := newDatabase(1)
				cache := newCache(t, o.rdb, oneShelf(), cacheguard.WithLocal(10, time.Hour), cacheguard.WithRedisTimeout(2*outageTimeout), log.option())
				other := newCache(t, o.server.Client(), oneShelf())
				awaitCached(t, other, 1, db)
				mustGet(t, cache, 1, db)

				o.begin()
				if err := write(t.Context(), cache, db.write(1)); name == "Write" {
					require.NoError(t, err, "the write itself succeeded")
				} else {
					require.ErrorIs(t, err, cacheguard.ErrNotInvalidated)
				}
				assert.Equal(t, 1, cache.Stats().PendingInvalidations)
				assert.Len(t, log.linesWith("did not confirm"), 1)
				require.Equal(t, row(1, 1), mustGet(t, other, 1, db).Value, "Redis was meant to keep the old entry")
				_, err := cache.Peek(t.Context(), 1)
				assert.ErrorIs(t, err, cacheguard.ErrNotCached)
				assert.Equal(t, row(1, 2), mustGet(t, cache, 1, db).Value)

				// If a Set were retried as a Set, it would now store an old row.
				db.write(1)
				o.end()
				awaitNonePending(t, cache)
				assert.Equal(t, row(1, 3), mustGet(t, other, 1, db).Value)
			})
		})
	}
}

func TestPendingInvalidationSparesOtherKeys(t *testing.T) {
	t.Parallel()
	o, db := readOnlyServer(t), newDatabase(1, 2)
	cache := newCache(t, o.rdb)
	awaitCached(t, cache, 2, db)
	o.begin()
	require.ErrorIs(t, cache.Delete(t.Context(), 1), cacheguard.ErrNotInvalidated)
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 2, db).Source)
}

func TestFullRedisConfirmsInvalidations(t *testing.T) {
	t.Parallel()
	for name, write := range productWrites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, db := fullServer(t), newDatabase(1, 2)
			opts := []cacheguard.Option{oneShelf(), cacheguard.WithBloom(100, 0.01, db.scan)}
			cache, other := newCache(t, o.rdb, opts...), newCache(t, o.server.Client(), opts...)
			require.NoError(t, other.RebuildBloom(t.Context()))
			awaitCached(t, other, 1, db)

			o.begin()
			if err := write(t.Context(), cache, db.write(1)); name == "Set" {
				// The value may not fit, but the old one must go.
				assert.NotErrorIs(t, err, cacheguard.ErrNotInvalidated)
			} else {
				assert.NoError(t, err)
			}
			assert.Zero(t, cache.Stats().PendingInvalidations)
			assert.Equal(t, row(1, 2), mustGet(t, other, 1, db).Value)

			db.write(3)
			require.NoError(t, cache.Delete(t.Context(), 3))
			assert.Equal(t, row(3, 1), mustGet(t, other, 3, db).Value, "the filter must not hide an insert")
		})
	}
}

// Its many keys would stall parallel tests past their timeouts.
func TestTooManyPendingInvalidationsBecomeOneClear(t *testing.T) {
	o, db := refusingNetwork(t), newDatabase(1, 2)
	cache, other := newCache(t, o.rdb, cacheguard.WithRedisTimeout(2*outageTimeout)), newCache(t, o.server.Client())
	awaitCached(t, other, 1, db)
	awaitCached(t, other, 2, db)
	awaitCached(t, cache, 2, db)
	require.NoError(t, o.server.Client().Set(t.Context(), "session:1", "the user's own", 0).Err())
	o.begin()
	awaitOpenBreakers(t, cache, idsUpTo(20), db)

	db.write(1)
	keys := idsUpTo(110_000) // past the documented bound
	keys[1] = 0              // row 2 is never deleted by name
	require.ErrorIs(t, cache.Delete(t.Context(), keys...), cacheguard.ErrNotInvalidated)
	require.Equal(t, 1, cache.Stats().PendingInvalidations)

	o.end()
	awaitNonePending(t, cache)
	assert.Equal(t, row(1, 2), mustGet(t, other, 1, db).Value)
	_, err := other.Peek(t.Context(), 2)
	assert.ErrorIs(t, err, cacheguard.ErrNotCached)
	assert.Contains(t, o.server.Keys(), "session:1")
}

func TestCloseReportsInvalidationsThatAreLeft(t *testing.T) {
	t.Parallel()
	networkOutages.each(t, func(t *testing.T, o outage) { //nolint:thelper // the body of a test
		cache := newCache(t, o.rdb, cacheguard.WithRedisTimeout(outageTimeout))
		o.begin()
		require.ErrorIs(t, cache.Delete(t.Context(), 1, 2, 3), cacheguard.ErrNotInvalidated)

		began := time.Now()
		err := cache.Close()
		assert.Less(t, time.Since(began), 4*outageTimeout+outageSlack)
		assert.ErrorIs(t, err, cacheguard.ErrNotInvalidated)
		assert.ErrorContains(t, err, "3 invalidations")
	})
}

func TestCloseMakesALastTryAtPendingInvalidations(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	rdb, network := server.FaultyClient()
	cache, other := newCache(t, rdb, cacheguard.WithRedisTimeout(outageSlack)), newCache(t, server.Client())
	awaitCached(t, cache, 1, db)
	network.Freeze()
	db.write(1)
	require.ErrorIs(t, cache.Delete(t.Context(), 1), cacheguard.ErrNotInvalidated)
	// An open breaker must not stand in the way of the last try.
	awaitOpenBreakers(t, cache, idsUpTo(20), db)
	network.Cut()
	network.Restore()

	require.NoError(t, cache.Close())
	assert.Equal(t, row(1, 2), mustGet(t, other, 1, db).Value)
}
