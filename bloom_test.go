package cacheguard_test

import (
	"context"
	"errors"
	"math"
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

const (
	productFilterKey = "cg:product#bloom{product}"
	neverInserted    = 1_000_000
)

// A census is a database's scan, which counts its runs and can be replaced.
type census struct {
	db       *database
	runs     atomic.Int64
	override atomic.Pointer[cacheguard.Scan[int64]]
}

func (c *census) scan(ctx context.Context, add func(int64) error) error {
	c.runs.Add(1)
	if scan := c.override.Load(); scan != nil {
		return (*scan)(ctx, add)
	}
	return c.db.scan(ctx, add)
}

// filtered returns an instance with a filter and without null markers, so that only the
// filter can make Peek report absence.
func (c *census) filtered(t *testing.T, rdb redis.UniversalClient, opts ...cacheguard.Option) *productCache {
	t.Helper()
	return newCache(t, rdb, append([]cacheguard.Option{cacheguard.WithBloom(300, 0.01, c.scan), cacheguard.WithNullTTL(0)}, opts...)...)
}

// stall makes scans wait at the database's gate once they have given its present rows.
func (c *census) stall(t *testing.T) *gate {
	t.Helper()
	c.override.Store(new(func(ctx context.Context, add func(int64) error) error {
		err := c.db.scan(ctx, add)
		_, _ = c.db.loadMany(ctx, nil)
		return err
	}))
	return c.db.hold(t)
}

func filterRejects(cache *productCache, id int64) bool {
	return errors.Is(peekError(cache, id), cacheguard.ErrNotFound)
}

func awaitFilter(t *testing.T, fleet ...*productCache) {
	t.Helper()
	for _, cache := range fleet {
		eventually(t, "the filter is in use", func() bool { return filterRejects(cache, neverInserted) })
	}
}

func startRebuild(ctx context.Context, cache *productCache) *pending[struct{}] {
	return start(func() (struct{}, error) { return struct{}{}, cache.RebuildBloom(ctx) })
}

func TestTheFilterStopsAbsentIdsAtAboutItsRateAndHidesNoRow(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(idsUpTo(300)...)}
	require.NoError(t, source.filtered(t, srv.Client()).RebuildBloom(t.Context()))
	cache := source.filtered(t, srv.Client()) // it has a copy, not the builder's own
	awaitFilter(t, cache)

	for _, id := range idsUpTo(300) {
		require.False(t, filterRejects(cache, id))
	}
	before, absent := cache.Stats().BloomRejections, idsUpTo(2300)[300:]
	var loaded int
	found, err := cache.GetMany(t.Context(), absent, func(_ context.Context, ids []int64) (map[int64]product, error) {
		loaded += len(ids)
		return nil, nil
	})

	require.NoError(t, err)
	assert.Empty(t, found)
	assert.LessOrEqual(t, loaded, len(absent)*2/100)
	assert.EqualValues(t, len(absent)-loaded, cache.Stats().BloomRejections-before)
	assert.Equal(t, []string{productFilterKey}, srv.Keys(), "a rejection stores nothing")
}

func TestABadFilterIsRefusedByNew(t *testing.T) {
	t.Parallel()
	rdb, scan := redistest.Start(t).Client(), cacheguard.Keys[int64]()
	for _, opt := range []cacheguard.Option{
		cacheguard.WithBloom(0, 0.01, scan), cacheguard.WithBloom(1<<30, 0.01, scan), cacheguard.WithBloom(math.MaxUint, 0.5, scan),
		cacheguard.WithBloom(9, 0, scan), cacheguard.WithBloom(9, 1, scan), cacheguard.WithBloom(9, math.NaN(), scan),
		cacheguard.WithBloom[int64](9, 0.01, nil), cacheguard.WithBloom(9, 0.01, cacheguard.Keys("a")), cacheguard.WithBloomRebuild(time.Hour),
	} {
		_, err := cacheguard.New[int64, product](rdb, "product", opt)
		assert.ErrorContains(t, err, "WithBloom")
	}
	assert.ErrorContains(t, newCache(t, rdb).RebuildBloom(t.Context()), "WithBloom")
}

func TestAnAnnouncedInsertPassesTheFilterEverywhereAtOnce(t *testing.T) {
	t.Parallel()
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		if strings.HasSuffix(t.Name(), "DeleteTag") {
			return // a tag does not name the new key
		}
		srv, source := redistest.Start(t), &census{db: newDatabase(1)}
		// The writer has no WithBloom, and has last written when there was no filter.
		reader, writer := source.filtered(t, srv.Client()), newCache(t, srv.Client())
		require.NoError(t, writer.Delete(t.Context(), 1))
		awaitFilter(t, reader)
		require.True(t, filterRejects(reader, 2))

		require.NoError(t, announce(t.Context(), writer, source.db.write(2)))

		assert.False(t, filterRejects(reader, 2))
		assert.Equal(t, row(2, 1), mustGet(t, reader, 2, source.db).Value)
		awaitFilter(t, reader)
		assert.Zero(t, reader.Stats().BloomErrors)
	})
}

func TestPromise4ABrokenFilterLetsEverythingThroughAndIsRebuilt(t *testing.T) {
	t.Parallel()
	overwrite := func(offset int64, with string) func(context.Context, redis.Cmdable) error {
		return func(ctx context.Context, rdb redis.Cmdable) error {
			return rdb.SetRange(ctx, productFilterKey, offset, with).Err()
		}
	}
	for name, damage := range map[string]func(context.Context, redis.Cmdable) error{
		"evicted": func(ctx context.Context, rdb redis.Cmdable) error { return rdb.Del(ctx, productFilterKey).Err() },
		"foreign": func(ctx context.Context, rdb redis.Cmdable) error {
			return rdb.Set(ctx, productFilterKey, strings.Repeat("\xff", 1000), 0).Err()
		},
		"another type": func(ctx context.Context, rdb redis.Cmdable) error {
			// In one step, or a rebuild could come between.
			return rdb.Eval(ctx, `redis.call('DEL', KEYS[1]) return redis.call('LPUSH', KEYS[1], 'x')`, []string{productFilterKey}).Err()
		},
		"cut short": func(ctx context.Context, rdb redis.Cmdable) error {
			return rdb.Set(ctx, productFilterKey, rdb.GetRange(ctx, productFilterKey, 0, 89).Val(), 0).Err()
		},
		"bad header": overwrite(5, "nonsense"),
		"all zeros":  overwrite(80, strings.Repeat("\x00", 360)),
		"all ones":   overwrite(80, strings.Repeat("\xff", 360)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, source := redistest.Start(t), &census{db: newDatabase(1)}
			rdb := srv.Client()
			reader := source.filtered(t, rdb)
			require.NoError(t, reader.RebuildBloom(t.Context()))
			require.NoError(t, damage(t.Context(), rdb))
			require.NoError(t, newCache(t, rdb).Delete(t.Context(), source.db.write(2).ID))

			late := source.filtered(t, rdb)
			eventually(t, "a new filter is in use", func() bool {
				for _, id := range idsUpTo(2) {
					require.False(t, filterRejects(reader, id) || filterRejects(late, id), "row %d", id)
				}
				return source.runs.Load() > 1 && filterRejects(late, neverInserted)
			})
		})
	}
}

func TestPromise4AFilterOutOfReachLetsEverythingThrough(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	rdb, network := srv.FaultyClient()
	reader := source.filtered(t, rdb, cacheguard.WithRedisTimeout(300*time.Millisecond))
	awaitFilter(t, reader)

	network.Down()
	require.NoError(t, newCache(t, srv.Client()).Delete(t.Context(), source.db.write(2).ID))

	assert.Equal(t, row(2, 1), mustGet(t, reader, 2, source.db).Value)
}

func TestPromise4TheAuditCatchesARowInsertedWithoutDelete(t *testing.T) {
	t.Parallel()
	var log logs
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	cache, other := source.filtered(t, srv.Client(), log.option()), source.filtered(t, srv.Client())
	awaitFilter(t, cache, other)
	source.db.write(2)
	source.db.write(3)
	require.True(t, filterRejects(other, 3))

	eventually(t, "a rejection is checked at the source", func() bool {
		_, err := cache.Get(t.Context(), 2, source.db.load)
		return err == nil
	})

	eventually(t, "the filter is dropped for the whole fleet", func() bool { return !filterRejects(other, 3) })
	assert.EqualValues(t, 1, cache.Stats().BloomErrors)
	assert.Equal(t, 1, log.count("call Delete after every insert"))
	awaitFilter(t, cache, other)
	assert.False(t, filterRejects(other, 3))
}

func TestTheAuditIsRareAndSparesAFilterThatIsRight(t *testing.T) {
	t.Parallel()
	source, began := &census{db: newDatabase(1)}, time.Now()
	cache := source.filtered(t, redistest.Start(t).Client())
	awaitFilter(t, cache)

	// The first audit fails, and the second finds a row that is inserted and announced as it runs.
	audits := 0
	eventually(t, "two rejections have been audited", func() bool {
		_, err := cache.Get(t.Context(), 2, func(ctx context.Context, id int64) (product, error) {
			if audits++; audits == 1 {
				return product{}, errSourceBroken
			}
			return source.db.write(id), cache.Delete(ctx, id)
		})
		require.NotErrorIs(t, err, errSourceBroken, "the filter's answer stands")
		return err == nil
	})

	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.Zero(t, cache.Stats().BloomErrors)
	assert.True(t, filterRejects(cache, neverInserted))
	assert.EqualValues(t, 1, source.runs.Load())
}

func TestAnInsertAnnouncedWhileRedisWasDownReachesTheFilter(t *testing.T) {
	t.Parallel()
	srv, source := redistest.Start(t), &census{db: newDatabase(1)}
	rdb, network := srv.FaultyClient()
	reader, writer := source.filtered(t, srv.Client()), newCache(t, rdb, cacheguard.WithRedisTimeout(300*time.Millisecond))
	awaitFilter(t, reader)
	network.Down()
	require.ErrorIs(t, writer.Delete(t.Context(), source.db.write(2).ID), cacheguard.ErrNotInvalidated)

	network.Restore()

	eventually(t, "the row passes the filter", func() bool { return !filterRejects(reader, 2) })
}

// Instances of different versions share the bitmap, so these numbers can never change.
func TestTheFiltersBitsAreAStoredFormat(t *testing.T) {
	t.Parallel()
	rdb, source := redistest.Start(t).Client(), &census{db: newDatabase(1)}
	cache := source.filtered(t, rdb)
	require.NoError(t, cache.RebuildBloom(t.Context()))
	setBits := func() (positions []int) {
		stored := rdb.Get(t.Context(), productFilterKey).Val()
		require.Regexp(t, `^cgb1\|0000002880\|07\|\w{16}\|000000000001\|\d{13}\|\d{10}\| {6}$`, stored[:80])
		for i := range 8 * len(stored[80:]) {
			if stored[80+i/8]&(0x80>>(i%8)) == 0 { // the bitmap is inverted
				positions = append(positions, i)
			}
		}
		return positions
	}

	assert.Equal(t, []int{32, 838, 1578, 2047, 2082, 2127, 2706}, setBits(), "from the scan")
	require.NoError(t, cache.Delete(t.Context(), 2))
	assert.Equal(t, []int{32, 61, 193, 661, 838, 1471, 1578, 1929, 2047, 2082, 2127, 2557, 2615, 2706}, setBits(), "and from a write")
}
