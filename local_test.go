package cacheguard_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// lastingLocal is a local tier whose entries outlive any test, so only a write can end them.
var lastingLocal = cacheguard.WithLocal(1000, time.Hour)

// holdLocally reads id until the local tier answers.
func holdLocally(t *testing.T, cache *productCache, id int64, db *database) {
	t.Helper()
	eventually(t, "the local tier answers", func() bool {
		hits := cache.Stats().LocalHits
		_, _ = cache.Get(t.Context(), id, db.load)
		return cache.Stats().LocalHits > hits
	})
}

func TestTheLocalTierAnswersValuesAndAbsenceWithoutRedis(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 3)
	cache := newCache(t, srv.Client(), lastingLocal)
	mustGet(t, newCache(t, srv.Client()), 1, db)
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source)
	_, err := cache.GetMany(t.Context(), []int64{2, 3}, db.loadMany)
	require.NoError(t, err)
	srv.FlushAll()

	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromLocal), mustGet(t, cache, 1, db))
	assert.Equal(t, entryOfRow(3, 1, cacheguard.FromLocal), mustGet(t, cache, 3, db))
	_, err = cache.Get(t.Context(), 2, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	assert.EqualValues(t, 3, cache.Stats().LocalHits)
	assert.Equal(t, 2, db.counts().calls)
}

func TestEachLocalHitIsACopyOfItsOwn(t *testing.T) {
	t.Parallel()
	var clones atomic.Int64
	clone := cacheguard.WithClone(func(p product) product {
		clones.Add(1)
		p.Tags = slices.Clone(p.Tags)
		return p
	})
	for _, opts := range [][]cacheguard.Option{{lastingLocal}, {lastingLocal, clone}} {
		db, cache := newDatabase(1), newCache(t, redistest.Start(t).Client(), opts...)
		mustGet(t, cache, 1, db).Value.Tags[0] = "changed by the caller that loaded"
		eventually(t, "there have been three local hits", func() bool {
			p := mustGet(t, cache, 1, db).Value
			require.Equal(t, row(1, 1), p)
			p.Tags[0] = "changed by a later caller"
			return cache.Stats().LocalHits == 3
		})
	}
	assert.GreaterOrEqual(t, clones.Load(), int64(3))
}

func TestAPointerInTheLocalTierIsNotShared(t *testing.T) {
	t.Parallel()
	cache := newCacheOf[int, *int](t, redistest.Start(t).Client(), "stock", lastingLocal)
	eventually(t, "there have been three local hits", func() bool {
		stock, err := cache.Get(t.Context(), 1, func(context.Context, int) (*int, error) { return new(5), nil })
		require.NoError(t, err)
		require.Equal(t, 5, *stock)
		*stock--
		return cache.Stats().LocalHits == 3
	})
}

func TestAnIdentityCloneSharesOneValue(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	cache := newCache(t, redistest.Start(t).Client(), lastingLocal, cacheguard.WithClone(func(p product) product { return p }))

	eventually(t, "two callers have the same slice", func() bool {
		first, second := mustGet(t, cache, 1, db).Value, mustGet(t, cache, 1, db).Value
		return &first.Tags[0] == &second.Tags[0]
	})
}

func TestLocalEntriesEndWithinTheirJitteredTTL(t *testing.T) {
	t.Parallel()
	var clock steppedClock
	ids := idsUpTo(40)
	db := newDatabase(ids[:20]...)
	// Without Redis, no late heartbeat on a busy machine can empty the tier.
	rdb, network := redistest.Start(t).FaultyClient()
	network.Down()
	cache := newCache(t, rdb, cacheguard.WithLocal(100, 100*time.Second), cacheguard.WithJitter(0.5),
		cacheguard.WithNullTTL(time.Hour), clock.option(), cacheguard.WithRedisTimeout(10*time.Millisecond))
	hitsAfter := func(d time.Duration) uint64 {
		clock.step(d)
		before := cache.Stats().LocalHits
		_, err := cache.GetMany(t.Context(), ids, db.loadMany)
		require.NoError(t, err)
		return cache.Stats().LocalHits - before
	}
	hitsAfter(0)

	assert.EqualValues(t, 40, hitsAfter(49*time.Second))
	assert.InDelta(t, 20, hitsAfter(26*time.Second), 19, "half way through the jitter, some are left and some are gone")
	assert.Zero(t, hitsAfter(100*time.Second))
}

func TestTheLocalTierIsBoundedInEntries(t *testing.T) {
	t.Parallel()
	db, cache := newDatabase(idsUpTo(30)...), newCache(t, redistest.Start(t).Client(), cacheguard.WithLocal(10, time.Hour))

	eventually(t, "a batch has entered the tier", func() bool {
		_, err := cache.GetMany(t.Context(), idsUpTo(60), db.loadMany)
		require.NoError(t, err)
		return cache.Stats().LocalEntries > 0
	})

	eventually(t, "ten are left", func() bool { return cache.Stats().LocalEntries == 10 })
}

// bareString stores a string as it is, which keeps a test of large values quick.
type bareString struct{ codec.Codec }

func (bareString) Marshal(v any) ([]byte, error) { return []byte(v.(string)), nil }

func (bareString) Unmarshal(data []byte, v any) error {
	*v.(*string) = string(data)
	return nil
}

// Its large copies would stall parallel tests past their timeouts.
func TestTheLocalTierIsBoundedInBytes(t *testing.T) {
	// The tier fills while Redis is away, so the values need not travel.
	rdb, network := redistest.Start(t).FaultyClient()
	network.Down()
	cache := newCacheOf[int, string](t, rdb, "page", lastingLocal, cacheguard.WithCodec(bareString{codec.JSON()}), cacheguard.WithRedisTimeout(10*time.Millisecond))
	page := strings.Repeat("x", 30<<20)

	for id := range 6 {
		_, err := cache.Get(t.Context(), id, func(context.Context, int) (string, error) { return page, nil })
		require.NoError(t, err)
	}

	eventually(t, "no more is left than fits in 128 MiB", func() bool { return cache.Stats().LocalEntries == 4 })
}

func TestTheLocalTierFollowsEveryWriteInTheFleet(t *testing.T) {
	t.Parallel()
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		srv, db := redistest.Start(t), newDatabase(1)
		reader, writer := newCache(t, srv.Client(), lastingLocal, taggedByParity), newCache(t, srv.Client(), taggedByParity)
		for _, id := range []int64{2, 1} { // an insert, and an update
			holdLocally(t, reader, id, db)
			changed := db.write(id)
			require.NoError(t, announce(t.Context(), writer, changed))
			eventually(t, "the reader has heard", func() bool {
				p, _ := reader.Get(t.Context(), id, db.load)
				return p.Version == changed.Version
			})
		}
	})
}

// afterReply is a go-redis hook that runs between a command's reply and its caller.
type afterReply func(redis.Cmder)

func (afterReply) DialHook(next redis.DialHook) redis.DialHook { return next }

func (f afterReply) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer f(cmd)
		return next(ctx, cmd)
	}
}

func (f afterReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			f(cmd)
		}
		return err
	}
}

func TestAReadThatAnInvalidationOvertakesDoesNotFillTheLocalTier(t *testing.T) {
	t.Parallel()
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		srv, db, wire := redistest.Start(t), newDatabase(1), newDatabase()
		rdb, gate := srv.Client(), wire.hold(t)
		rdb.AddHook(afterReply(func(cmd redis.Cmder) {
			if strings.Contains(cmd.String(), `"Version":1`) {
				_, _ = wire.loadMany(t.Context(), nil) // the old row waits here, on its way from Redis
			}
		}))
		reader := newCache(t, rdb, lastingLocal, taggedByParity, cacheguard.WithRedisTimeout(patience))
		mustGet(t, newCache(t, srv.Client(), taggedByParity), 1, db)
		slow := startGet(t.Context(), reader, 1, db)
		gate.holds(t, 1)

		require.NoError(t, announce(t.Context(), reader, db.write(1)))
		gate.open()
		_, err := slow.wait(t)
		require.NoError(t, err)

		assert.Equal(t, row(1, 2), mustGet(t, reader, 1, db).Value)
	})
}

func TestTheLocalTierNoticesASilentSubscription(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	rdb, network := srv.FaultyClient()
	reader := newCache(t, rdb, lastingLocal)
	holdLocally(t, reader, 1, db)
	require.False(t, reader.Stats().LocalCutOff)

	network.MuteSubscriptions()
	db.write(1)
	require.NoError(t, newCache(t, srv.Client()).Delete(t.Context(), 1))

	eventually(t, "the silence is noticed", func() bool { return reader.Stats().LocalCutOff })
	eventually(t, "the old row is gone", func() bool { return mustGet(t, reader, 1, db).Value.Version == 2 })
	network.Restore()
	eventually(t, "it hears again", func() bool { return !reader.Stats().LocalCutOff })
}

func TestTheLocalTierServesAndFillsWhileCutOffAndIsEmptiedAfterwards(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2)
	rdb, network := srv.FaultyClient()
	reader := newCache(t, rdb, lastingLocal, cacheguard.WithRedisTimeout(300*time.Millisecond))
	eventually(t, "it has subscribed", func() bool { return !reader.Stats().LocalCutOff })
	holdLocally(t, reader, 1, db)

	network.Down()
	eventually(t, "the cut is noticed", func() bool { return reader.Stats().LocalCutOff })
	assert.Equal(t, cacheguard.FromLoader, mustGet(t, reader, 2, db).Source)
	for _, id := range idsUpTo(2) {
		db.write(id)
		require.NoError(t, newCache(t, srv.Client()).Delete(t.Context(), id))
		assert.Equal(t, entryOfRow(id, 1, cacheguard.FromLocal), mustGet(t, reader, id, db))
	}

	network.Restore()
	eventually(t, "it hears again", func() bool { return !reader.Stats().LocalCutOff })
	assert.Equal(t, row(1, 2), mustGet(t, reader, 1, db).Value)
	assert.Equal(t, row(2, 2), mustGet(t, reader, 2, db).Value)
}

func TestForeignMessagesAndOtherKeysWritesLeaveTheLocalTierAlone(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2)
	rdb := srv.Client()
	reader := newCache(t, srv.Client(), lastingLocal)
	holdLocally(t, reader, 1, db)
	holdLocally(t, reader, 2, db)

	for _, message := range append([]string{"", " ", `{"keys":[1]}`, "x cg:offer:1", strings.Repeat("x ", 1<<16)}, awkwardTexts...) {
		require.NoError(t, errors.Join(rdb.Publish(t.Context(), "cg:product#change", message).Err(),
			rdb.Publish(t.Context(), "cg:product#wake", message).Err()))
	}
	require.NoError(t, newCacheOf[int64, product](t, rdb, "offer").Clear(t.Context()))
	require.NoError(t, newCache(t, rdb).Delete(t.Context(), 2))

	awaitUncached(t, reader, 2)
	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromLocal), mustGet(t, reader, 1, db))
	assert.False(t, reader.Stats().LocalCutOff)
}

func TestALocalEntryFollowsAWriteToAnyKeyWithItsText(t *testing.T) {
	t.Parallel()
	cache := newCacheOf[string, int](t, redistest.Start(t).Client(), "user", lastingLocal, cacheguard.WithKeyFunc(strings.ToLower))
	_, err := cache.Get(t.Context(), "Ada", func(context.Context, string) (int, error) { return 1, nil })
	require.NoError(t, err)

	require.NoError(t, cache.Delete(t.Context(), "ADA"))

	_, err = cache.Peek(t.Context(), "Ada")
	assert.ErrorIs(t, err, cacheguard.ErrNotCached)
}
