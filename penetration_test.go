package cacheguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var (
	errNoRecord    = errors.New("orm: record not found")
	errNotPositive = errors.New("ids start at 1")
)

func positiveID(id int64) error {
	if id < 1 {
		return errNotPositive
	}
	return nil
}

func TestEveryFormOfAbsenceIsCachedAndMatchesEveryOther(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	forms := []error{cacheguard.ErrNotFound, sql.ErrNoRows, errNoRecord}
	a := newCacheOf[int, *product](t, server.Client(), "product", cacheguard.WithNotFound(errNoRecord))
	b := newCacheOf[int, *product](t, server.Client(), "product", cacheguard.WithNotFound(errNoRecord))
	reports := []error{nil} // a nil pointer says it too
	for _, form := range forms {
		reports = append(reports, form, fmt.Errorf("query: %w", form))
	}
	for id, report := range reports {
		load := func(context.Context, int) (*product, error) { return nil, report }
		_, loaded := a.Get(t.Context(), id, load)
		_, cached := b.Get(t.Context(), id, load)
		_, peeked := b.Peek(t.Context(), id)
		_, bypassed := b.Get(cacheguard.Bypass(t.Context()), id, load)
		for _, form := range forms {
			for _, err := range []error{loaded, cached, peeked, bypassed} {
				assert.ErrorIs(t, err, form, "the loader said %v", report)
			}
		}
		if report != nil {
			assert.ErrorIs(t, loaded, report)
		}
	}
	assert.Zero(t, b.Stats().Loads)
	assert.Zero(t, a.Stats().LoadErrors)
}

func TestABatchReportsAbsenceByOmissionOrANilPointer(t *testing.T) {
	t.Parallel()
	cache := newCacheOf[int, *product](t, redistest.Start(t).Client(), "product")
	found, err := cache.GetMany(t.Context(), []int{1, 2, 3}, func(context.Context, []int) (map[int]*product, error) {
		return map[int]*product{1: new(row(1, 1)), 2: nil}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, map[int]*product{1: new(row(1, 1))}, found)
	for _, id := range []int{2, 3} {
		_, err := cache.Peek(t.Context(), id)
		assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	}
}

func TestEmptyValuesAreNotAbsent(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	assertRoundTrip(t, rdb, 0)
	assertRoundTrip(t, rdb, "")
	assertRoundTrip(t, rdb, product{})
	assertRoundTrip(t, rdb, []string(nil))
	assertRoundTrip(t, rdb, map[string]int(nil))
	assertRoundTrip(t, rdb, new(false))
}

func TestANullMarkerLivesForItsOwnTTL(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase()
	for id, c := range []struct {
		opt  cacheguard.Option
		want time.Duration
	}{
		{cacheguard.WithTTL(time.Hour), time.Minute},
		{cacheguard.WithTTL(30 * time.Second), 30 * time.Second},
		{cacheguard.WithNullTTL(10 * time.Minute), 10 * time.Minute},
		{cacheguard.WithLogicalExpire(cacheguard.Forever), time.Minute},
		{cacheguard.WithTTLFunc(func(int64, product) time.Duration { return time.Hour }), time.Minute},
	} {
		_, err := newCache(t, rdb, c.opt, cacheguard.WithJitter(0)).Get(t.Context(), int64(id), db.load)
		require.ErrorIs(t, err, cacheguard.ErrNotFound)
		assert.InDelta(t, c.want.Seconds(), rdb.PTTL(t.Context(), fmt.Sprint("cg:product:", id)).Val().Seconds(), 10, "case %d", id)
	}
}

func TestAnInsertShowsAfterDeleteOrWhenTheMarkerEnds(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase()
	cache, brief := newCache(t, rdb), newCache(t, rdb, cacheguard.WithNullTTL(50*time.Millisecond))
	_, _ = cache.Get(t.Context(), 1, db.load)
	_, _ = brief.Get(t.Context(), 2, db.load)
	db.write(1)
	db.write(2)

	eventually(t, "the marker has expired", func() bool {
		_, err := brief.Get(t.Context(), 2, db.load)
		return err == nil
	})
	_, err := cache.Get(t.Context(), 1, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	require.NoError(t, cache.Delete(t.Context(), 1))
	assert.Equal(t, row(1, 1), mustGet(t, cache, 1, db).Value)
}

func TestANullTTLOfZeroStoresNoMarker(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	cache := newCache(t, server.Client(), cacheguard.WithNullTTL(0))
	for range 2 {
		_, err := cache.Get(t.Context(), 1, db.load)
		assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	}
	assert.Equal(t, 2, db.counts().calls)
	assert.Empty(t, server.Keys())
}

func TestGuardsDoNotSeeAbsenceAsAFailure(t *testing.T) {
	t.Parallel()
	db, seen := newDatabase(), []error{}
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithLoadBreaker(0.1, time.Hour),
		cacheguard.WithFallback(func(context.Context, int64, error) (product, error) { return row(0, 0), nil }),
		cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
			seen = append(seen, load(ctx))
			return seen[len(seen)-1]
		}))
	for _, id := range idsUpTo(15) {
		_, err := cache.Get(t.Context(), id, db.load)
		assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	}
	assert.Equal(t, make([]error, 15), seen)
}

func TestTheValidatorRefusesAKeyBeforeAnyIO(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(-1, 1)
	tap := tapInto(rdb)
	cache := newCache(t, rdb, cacheguard.WithValidator(positiveID))

	_, got := cache.Get(t.Context(), -1, db.load)
	_, peeked := cache.Peek(t.Context(), -1)
	_, bypassed := cache.Get(cacheguard.Bypass(t.Context()), -1, db.load)
	assert.Empty(t, tap.take(readsEntries))
	found, batched := cache.GetMany(t.Context(), []int64{-1, 1}, db.loadMany)
	for _, err := range []error{got, peeked, bypassed, batched} {
		assert.ErrorIs(t, err, cacheguard.ErrInvalidKey)
		assert.ErrorIs(t, err, errNotPositive)
		assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
	}
	assert.Equal(t, map[int64]product{1: row(1, 1)}, found)
	assert.Zero(t, db.loadsOf(-1))
}

func TestAKeyThatHoldsANaNIsRefused(t *testing.T) {
	t.Parallel()
	text := cacheguard.WithKeyFunc(func(point [2]float64) string { return fmt.Sprint(point) })
	cache := newCacheOf[[2]float64, string](t, redistest.Start(t).Client(), "place", text)
	load := func(context.Context, [2]float64) (string, error) { return "here", nil }

	_, err := cache.Get(t.Context(), [2]float64{1, math.NaN()}, load)
	assert.ErrorIs(t, err, cacheguard.ErrInvalidKey)
	_, err = cache.Get(t.Context(), [2]float64{1, 2}, load)
	assert.NoError(t, err)
}

func TestPromise4OnlyTheSourceSaysAbsent(t *testing.T) {
	t.Parallel()
	type loader = cacheguard.BatchLoader[int64, product]
	fails := func(context.Context, []int64) (map[int64]product, error) { return nil, errQueryFailed }
	refuse := func(err error) cacheguard.Option {
		return cacheguard.WithGuard(func(context.Context, func(context.Context) error) error { return err })
	}
	late := func(err error) loader {
		return func(ctx context.Context, _ []int64) (map[int64]product, error) {
			<-ctx.Done()
			return nil, err
		}
	}
	hurry := cacheguard.WithLoadTimeout(30 * time.Millisecond)
	for name, c := range map[string]struct {
		opt  cacheguard.Option
		load loader
	}{
		"an error": {cacheguard.WithMutex(), fails},
		"an error beside some rows": {cacheguard.WithMutex(), func(context.Context, []int64) (map[int64]product, error) {
			return map[int64]product{2: row(2, 1)}, errQueryFailed
		}},
		"a panic with ErrNotFound":               {cacheguard.WithMutex(), func(context.Context, []int64) (map[int64]product, error) { panic(cacheguard.ErrNotFound) }},
		"a timeout":                              {hurry, late(context.DeadlineExceeded)},
		"a timeout that is reported as no rows":  {hurry, late(sql.ErrNoRows)},
		"a timeout that is reported as no error": {hurry, late(nil)},
		"a refusal":                              {refuse(cacheguard.ErrOverloaded), fails},
		"a guard's own ErrNotFound":              {refuse(cacheguard.ErrNotFound), fails},
		"no rows after a guard's own timeout": {cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
			defer cancel()
			return load(ctx)
		}), late(nil)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			cache := newCache(t, server.Client(), c.opt)
			_, many := cache.GetMany(t.Context(), []int64{1, 2}, c.load)
			_, one := cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) {
				rows, err := c.load(ctx, []int64{id})
				if err == nil && len(rows) == 0 {
					err = sql.ErrNoRows
				}
				return rows[id], err
			})
			for _, err := range []error{one, many} {
				assert.Error(t, err)
				assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
				assert.NotErrorIs(t, err, sql.ErrNoRows)
			}
			assert.Empty(t, server.Keys())
		})
	}
	t.Run("one absent row in a batch says nothing of the others", func(t *testing.T) {
		t.Parallel()
		cache, db := newCache(t, redistest.Start(t).Client()), newDatabase(1, 3)
		found, err := cache.GetMany(t.Context(), []int64{1, 2, 3}, func(ctx context.Context, ids []int64) (map[int64]product, error) {
			if rows, _ := db.loadMany(ctx, ids); len(rows) == len(ids) {
				return rows, nil
			}
			return nil, sql.ErrNoRows
		})
		require.NoError(t, err)
		assert.Equal(t, map[int64]product{1: row(1, 1), 3: row(3, 1)}, found)
	})
}

func TestTheRateLimitCountsOnlyLoadsThatAreStarted(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1, 2, 3, 4)
	var seconds atomic.Int64
	clock := cacheguard.WithClock(func() time.Time { return time.Unix(1e9+seconds.Load(), 0) })
	cache := newCache(t, server.Client(), clock, cacheguard.WithRateLimit(1, 2, nil))
	mustGet(t, cache, 1, db)
	_, err := cache.GetMany(t.Context(), []int64{2, 3, 9}, db.loadMany)
	require.NoError(t, err, "a batch is one load")

	_, err = cache.Get(t.Context(), 4, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrOverloaded)
	assert.NotErrorIs(t, err, cacheguard.ErrNotFound)
	assert.NotContains(t, server.Keys(), "cg:product:4")
	assert.EqualValues(t, 1, cache.Stats().Refused)
	found, err := cache.GetMany(t.Context(), []int64{1, 2, 9}, db.loadMany)
	require.NoError(t, err, "hits are free")
	assert.Len(t, found, 2)

	seconds.Add(1)
	assert.Equal(t, row(4, 1), mustGet(t, cache, 4, db).Value)
}

func TestOneCallersRefusalNeverFailsAnother(t *testing.T) {
	t.Parallel()
	db := newDatabase(idsUpTo(30)...)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithRateLimit(1e-6, 1, func(ctx context.Context) string { return fmt.Sprint(ctx.Value(callerName{})) }))
	as := func(name any) context.Context { return context.WithValue(t.Context(), callerName{}, name) }
	allReceive(t, row(30, 1), startGet(as("crawler"), cache, 30, db))
	_, err := cache.Get(as("crawler"), 29, db.load)
	require.ErrorIs(t, err, cacheguard.ErrOverloaded)

	for _, id := range idsUpTo(20) {
		crawler := startGet(as("crawler"), cache, id, db)
		allReceive(t, row(id, 1), startGet(as(id), cache, id, db))
		_, _ = crawler.wait(t)
	}

	gate := db.hold(t)
	shopper := startGet(as("shopper"), cache, 29, db)
	gate.holds(t, 1)
	crawler := startGet(as("crawler"), cache, 29, db)
	eventually(t, "the crawler has joined", func() bool { return cache.Stats().Waiting == 2 })
	gate.open()
	allReceive(t, row(29, 1), shopper, crawler)
}
