package cacheguard_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func parityTag(id int64) string { return fmt.Sprint("parity ", id%2) }

var taggedByParity = cacheguard.WithTags(func(id int64) []string { return []string{parityTag(id), "catalogue"} })

// everyInvalidation is the ways to drop a row of a cache that is taggedByParity.
var everyInvalidation = map[string]func(ctx context.Context, cache *productCache, id int64) error{
	"Delete": func(ctx context.Context, cache *productCache, id int64) error { return cache.Delete(ctx, id) },
	"DeleteTag": func(ctx context.Context, cache *productCache, id int64) error {
		return cache.DeleteTag(ctx, parityTag(id))
	},
	"Clear": func(ctx context.Context, cache *productCache, _ int64) error { return cache.Clear(ctx) },
	"Write": func(ctx context.Context, cache *productCache, id int64) error {
		return cache.Write(ctx, []int64{id}, func(context.Context) error { return nil })
	},
}

// announcing is one way of telling a cache that a row has changed.
type announcing func(ctx context.Context, cache *productCache, changed product) error

// forEveryWrite runs a test for each invalidation and for Set.
func forEveryWrite(t *testing.T, test func(t *testing.T, announce announcing)) {
	t.Helper()
	writes := map[string]announcing{"Set": func(ctx context.Context, cache *productCache, p product) error { return cache.Set(ctx, p.ID, p) }}
	for name, invalidate := range everyInvalidation {
		writes[name] = func(ctx context.Context, cache *productCache, p product) error { return invalidate(ctx, cache, p.ID) }
	}
	for name, announce := range writes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, announce)
		})
	}
}

func TestPromise1InvalidationWins(t *testing.T) {
	t.Parallel()
	t.Run("over a stored value or absence", func(t *testing.T) {
		t.Parallel()
		forEveryWrite(t, func(t *testing.T, announce announcing) {
			t.Helper()
			srv, db := redistest.Start(t), newDatabase(1)
			reader, writer := newCache(t, srv.Client(), taggedByParity), newCache(t, srv.Client(), taggedByParity, cacheguard.WithLocal(10, time.Hour))
			for _, id := range []int64{1, 2} {
				_, _ = reader.Get(t.Context(), id, db.load)
				_, _ = writer.Get(t.Context(), id, db.load)
				changed := db.write(id)
				require.NoError(t, announce(t.Context(), writer, changed))
				assert.Equal(t, changed, mustGet(t, writer, id, db).Value, "the writer's own local tier does not lag")
				assert.Equal(t, changed, mustGet(t, reader, id, db).Value)
			}
		})
	})

	for name, strategy := range map[string]cacheguard.Option{
		"mutex": cacheguard.WithMutex(), "singleflight": cacheguard.WithSingleflight(), "logical expiry": cacheguard.WithLogicalExpire(cacheguard.Forever),
	} {
		t.Run("over a load under way with "+name, func(t *testing.T) {
			t.Parallel()
			forEveryWrite(t, func(t *testing.T, announce announcing) {
				t.Helper()
				srv, db := redistest.Start(t), newDatabase(1, 3)
				reader, writer := newCache(t, srv.Client(), taggedByParity, strategy), newCache(t, srv.Client(), taggedByParity)
				// Row 2 is inserted. Row 3 is read again while its old load still runs, and the others only after it.
				for _, id := range idsUpTo(3) {
					gate := db.hold(t)
					old := startGet(t.Context(), reader, id, db)
					gate.holds(t, 1)
					gate.admitNoMore()
					changed := db.write(id)
					require.NoError(t, announce(t.Context(), writer, changed))
					if id == 3 {
						assert.Equal(t, changed, mustGet(t, reader, id, db).Value)
					}
					gate.open()
					_, _ = old.wait(t)
					assert.Equal(t, changed, mustGet(t, reader, id, db).Value)
				}
			})
		})
	}
}

func TestAWriteGoesAheadOnACancelledContext(t *testing.T) {
	t.Parallel()
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		srv, db := redistest.Start(t), newDatabase(1)
		reader, writer := newCache(t, srv.Client(), taggedByParity), newCache(t, srv.Client(redistest.ContextTimeoutEnabled()), taggedByParity)
		mustGet(t, reader, 1, db)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()

		require.NoError(t, announce(ctx, writer, db.write(1)))

		assert.Equal(t, row(1, 2), mustGet(t, reader, 1, db).Value)
		assert.EqualValues(t, 1, writer.Stats().Invalidations)
	})
}

func TestDeleteDropsOnlyItsKeysWhateverTheWritersValueType(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2, 3)
	cache, writer := newCache(t, srv.Client()), newCacheOf[int64, struct{}](t, srv.Client(), "product")
	require.NoError(t, cache.Warm(t.Context(), db.scan, db.loadMany))

	require.NoError(t, writer.Delete(t.Context()))
	require.NoError(t, writer.Delete(t.Context(), 1, 3, 3, 99))

	assert.Equal(t, []string{"cg:product:2"}, srv.Keys())
}

func TestTheLastSetWinsAndOneThatCannotBeStoredStillInvalidates(t *testing.T) {
	t.Parallel()
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithTTLFunc(func(_ int64, p product) time.Duration { return time.Duration(p.Version) * time.Hour }))
	for cause, unstorable := range map[string]product{"": row(1, 0), "UTF-8": {Version: 1, Name: "\xff"}} {
		require.NoError(t, cache.Set(t.Context(), 1, row(1, 7)))
		require.NoError(t, cache.Set(t.Context(), 1, row(1, 5)))
		require.Equal(t, entryOfRow(1, 5, cacheguard.FromRedis), mustGet(t, cache, 1, newDatabase()))

		if err := cache.Set(t.Context(), 1, unstorable); cause == "" {
			assert.NoError(t, err, "WithTTLFunc said not to store it")
		} else {
			assert.ErrorContains(t, err, cause)
		}
		assert.ErrorIs(t, peekError(cache, 1), cacheguard.ErrNotCached)
	}
}

// recordScripts returns a function that sends again, in order, the scripts that rdb has run.
func recordScripts(t *testing.T, rdb, again redis.UniversalClient) (replay func()) {
	t.Helper()
	scripts := make(chan []any, 1000)
	rdb.AddHook(afterReply(func(cmd redis.Cmder) {
		if strings.HasPrefix(cmd.Name(), "eval") && cmd.Err() == nil {
			scripts <- slices.Clone(cmd.Args())
		}
	}))
	return func() {
		require.NotEmpty(t, scripts)
		for range len(scripts) {
			require.NoError(t, again.Do(t.Context(), <-scripts...).Err())
		}
	}
}

func TestADelayedCopyOfASetCannotBringItsValueBack(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase()
	rdb := srv.Client()
	replay, other := recordScripts(t, rdb, srv.Client()), newCache(t, srv.Client())
	require.NoError(t, newCache(t, rdb).Set(t.Context(), 1, db.write(1)))
	require.NoError(t, other.Set(t.Context(), 1, db.write(1)))

	replay()

	p, _ := other.Peek(t.Context(), 1)
	assert.NotEqual(t, row(1, 1), p)
}

func TestWriteInvalidatesWhateverItsOutcome(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	reader, writer := newCache(t, srv.Client()), newCache(t, srv.Client())
	write := func(outcome func() error) error {
		return writer.Write(t.Context(), []int64{1}, func(ctx context.Context) error {
			mustGet(t, reader, 1, db) // stores the old row
			changed := db.write(1)
			seen, err := writer.Get(ctx, 1, db.load)
			assert.NoError(t, err)
			assert.Equal(t, changed, seen, "a write reads its own rows")
			return outcome()
		})
	}

	assert.NoError(t, write(func() error { return nil }))
	assert.Equal(t, entryOfRow(1, 2, cacheguard.FromLoader), mustGet(t, reader, 1, db))
	assert.Same(t, errSourceBroken, write(func() error { return errSourceBroken }))
	assert.Equal(t, entryOfRow(1, 3, cacheguard.FromLoader), mustGet(t, reader, 1, db))
	assert.PanicsWithValue(t, "after the commit", func() { _ = write(func() error { panic("after the commit") }) })
	assert.Equal(t, entryOfRow(1, 4, cacheguard.FromLoader), mustGet(t, reader, 1, db))
}

func TestWriteRunsAndSucceedsWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	rdb, network := srv.FaultyClient()
	reader, writer := newCache(t, srv.Client()), newCache(t, rdb, cacheguard.WithRedisTimeout(200*time.Millisecond))
	mustGet(t, reader, 1, db)
	network.Down()

	require.NoError(t, writer.Write(t.Context(), []int64{1}, func(context.Context) error { db.write(1); return nil }))

	assert.Equal(t, 1, writer.Stats().PendingInvalidations)
	network.Restore()
	awaitUncached(t, reader, 1)
	assert.Equal(t, row(1, 2), mustGet(t, reader, 1, db).Value)
}
