package cacheguard_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// placeholder is a fallback that answers with version 0, which no database has.
var placeholder = cacheguard.WithFallback(func(_ context.Context, id int64, _ error) (product, error) { return row(id, 0), nil })

func TestStaleIfErrorAnswersOnlyWhileLoadsFail(t *testing.T) {
	t.Parallel()
	for name, failing := range map[string]cacheguard.Loader[int64, product]{
		"error":   func(context.Context, int64) (product, error) { return product{}, errSourceBroken },
		"refusal": func(context.Context, int64) (product, error) { return product{}, cacheguard.ErrOverloaded },
		"panic":   func(context.Context, int64) (product, error) { panic("no connection") },
		"timeout": func(ctx context.Context, _ int64) (product, error) { <-ctx.Done(); return product{}, ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := newDatabase(1)
			cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithStaleIfError(time.Hour), briefFirstVersion,
				cacheguard.WithLoadTimeout(400*time.Millisecond), lastingLocal)
			mustGet(t, cache, 1, db)
			awaitUncached(t, cache, 1)

			entry, err := cache.GetEntry(t.Context(), 1, failing)
			require.NoError(t, err)
			assert.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), entry)
			assert.EqualValues(t, 1, cache.Stats().Stale)

			db.write(1)
			assert.Equal(t, entryOfRow(1, 2, cacheguard.FromLoader), mustGet(t, cache, 1, db))
		})
	}
}

func TestStaleIfErrorAnswersACallerThatALimitRefuses(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	opts := []cacheguard.Option{cacheguard.WithStaleIfError(time.Hour), briefFirstVersion}
	rated := newCache(t, srv.Client(), append(opts, cacheguard.WithRateLimit(0.001, 1, nil))...)
	broken := newCache(t, srv.Client(), append(opts, cacheguard.WithLoadBreaker(1, time.Hour))...)
	storeExpired(t, srv, rated, db, 1)
	failLoads(t, broken, 10)

	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, rated, 1, db))
	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, broken, 1, db))
	assert.Equal(t, 1, db.loadsOf(1))
}

func TestARowThatTheSourceLostIsNotServedStale(t *testing.T) {
	t.Parallel()
	for name, nullTTL := range map[string]time.Duration{"null markers": time.Hour, "no null markers": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(1)
			cache := newCache(t, srv.Client(), cacheguard.WithStaleIfError(time.Hour), cacheguard.WithNullTTL(nullTTL), briefFirstVersion)
			storeExpired(t, srv, cache, db, 1)
			db.remove(1)
			_, err := cache.Get(t.Context(), 1, db.load)
			require.ErrorIs(t, err, cacheguard.ErrNotFound)

			db.failWith(errSourceBroken)
			_, err = cache.Get(t.Context(), 1, db.load)
			assert.Error(t, err)
		})
	}
}

func TestADeletedValueIsNeverServedStale(t *testing.T) {
	t.Parallel()
	for name, invalidate := range everyInvalidation {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			srv, db := redistest.Start(t), newDatabase(1)
			cache := newCache(t, srv.Client(), cacheguard.WithStaleIfError(cacheguard.Forever), briefFirstVersion, taggedByParity)
			mustGet(t, cache, 1, db)
			awaitUncached(t, cache, 1)
			db.failWith(errSourceBroken)
			gate := db.hold(t)
			during := startGet(t.Context(), cache, 1, db) // it has seen the old value
			gate.holds(t, 1)

			require.NoError(t, invalidate(t.Context(), newCache(t, srv.Client()), 1))
			gate.open()

			_, err := during.wait(t)
			assert.ErrorIs(t, err, errSourceBroken)
			_, err = cache.Get(t.Context(), 1, db.load)
			assert.ErrorIs(t, err, errSourceBroken)
		})
	}
}

func TestSoftTimeoutAnswersWithTheOldValueWhileTheLoadCarriesOn(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2)
	opts := []cacheguard.Option{cacheguard.WithStaleIfError(time.Hour), cacheguard.WithSoftTimeout(20 * time.Millisecond), briefFirstVersion, placeholder}
	cache, other := newCache(t, srv.Client(), opts...), newCache(t, srv.Client(), opts...)
	storeExpired(t, srv, cache, db, 1)
	db.write(1)
	gate := db.hold(t)
	cold := startGet(t.Context(), cache, 2, db)
	gate.holds(t, 1)

	began := time.Now()
	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, cache, 1, db))
	assert.GreaterOrEqual(t, time.Since(began), 20*time.Millisecond)
	gate.holds(t, 2)
	assert.Equal(t, entryOfRow(1, 1, cacheguard.FromStale), mustGet(t, other, 1, db), "a waiter in another process")

	gate.open()
	p, err := cold.wait(t)
	require.NoError(t, err)
	assert.Equal(t, row(2, 1), p, "without an old value a caller waits on")
	awaitCachedVersion(t, cache, 1, 2)
	assert.Equal(t, 2, db.loadsOf(1))
}

func TestFallbackIsTheLastResortAndIsNeverStored(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1, 2, 3)
	cache := newCache(t, srv.Client(), cacheguard.WithStaleIfError(time.Hour), briefFirstVersion, lastingLocal,
		cacheguard.WithFallback(func(_ context.Context, id int64, err error) (product, error) {
			assert.ErrorIs(t, err, errSourceBroken)
			return row(id, 0), nil
		}))
	storeExpired(t, srv, cache, db, 1)
	require.NoError(t, cache.Set(t.Context(), 2, db.write(2)))
	db.failWith(errSourceBroken)

	found, err := cache.GetMany(t.Context(), idsUpTo(3), db.loadMany)
	require.NoError(t, err)
	assert.Equal(t, map[int64]product{1: row(1, 1), 2: row(2, 2), 3: row(3, 0)}, found)
	assert.Equal(t, entryOfRow(3, 0, cacheguard.FromFallback), mustGet(t, cache, 3, db))
	assert.EqualValues(t, 1, cache.Stats().Stale)
	assert.EqualValues(t, 2, cache.Stats().Fallbacks)

	db.failWith(nil)
	assert.Equal(t, entryOfRow(3, 1, cacheguard.FromLoader), mustGet(t, cache, 3, db))
}

func TestFallbackDoesNotHideAbsenceABadKeyOrCancellation(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	cache := newCache(t, redistest.Start(t).Client(), placeholder, cacheguard.WithValidator(func(id int64) error {
		return map[int64]error{0: errors.New("ids begin at 1")}[id]
	}))

	_, err := cache.Get(t.Context(), 2, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrNotFound)
	_, err = cache.Get(t.Context(), 0, db.load)
	assert.ErrorIs(t, err, cacheguard.ErrInvalidKey)

	ctx, cancel := context.WithCancel(t.Context())
	gate := db.hold(t)
	call := startGet(ctx, cache, 1, db)
	gate.holds(t, 1)
	cancel()
	_, err = call.wait(t)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, cache.Stats().Fallbacks)
}

func TestAFailedFallbackKeepsBothErrors(t *testing.T) {
	t.Parallel()
	db, errNoCopy := newDatabase(1), errors.New("no copy on disk")
	cache := newCache(t, redistest.Start(t).Client(),
		cacheguard.WithFallback(func(context.Context, int64, error) (product, error) { return product{}, errNoCopy }))
	db.failWith(errSourceBroken)

	_, err := cache.Get(t.Context(), 1, db.load)

	assert.ErrorIs(t, err, errSourceBroken)
	assert.ErrorIs(t, err, errNoCopy)
	assert.Zero(t, cache.Stats().Fallbacks)
}
