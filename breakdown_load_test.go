//nolint:thelper // the functions that take t here are the bodies of tests
package cacheguard_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// callerName is a context key.
type callerName struct{}

func TestPromise3ALoadBelongsToTheCache(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, cacheguard.Option){
		"it keeps the first caller's values but not its cancellation": theFirstCallerLeaves,
		"it runs on when every caller has left":                       everyCallerLeaves,
		"each caller returns by its own deadline":                     waitersKeepTheirDeadlines,
		"a frozen Redis delays a cancellation by its timeout at most": cancellationWithRedisFrozen,
		"a loader that panics or exits fails its callers":             aLoaderEndsAbruptly,
		"a loader that overruns fails its callers":                    aLoaderOverruns,
		"a loader may call its own cache with every slot taken":       nestedInOneCache,
		"a loader may call another cache with every slot taken":       nestedAcrossCaches,
		"a loader may need a load that is queued behind it":           nestedBehindAQueuedLoad,
		"a loader may need a load that is queued on another instance": nestedAcrossInstances,
		"a loader that asks for its own key gets an error":            aLoaderAsksForItsOwnKey,
		"loaders that need each other do not hang":                    loadersNeedEachOther,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			underBothStrategies(t, test)
		})
	}
}

func theFirstCallerLeaves(t *testing.T, strategy cacheguard.Option) {
	cache, db := newCache(t, redistest.Start(t).Client(), strategy), newDatabase(1)
	gate := db.hold(t)
	ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), callerName{}, "first"), patience)
	first := start(func() (product, error) {
		return cache.Get(ctx, 1, func(ctx context.Context, id int64) (product, error) {
			deadline, _ := ctx.Deadline()
			assert.Greater(t, time.Until(deadline), patience, "the deadline is the load timeout's")
			assert.Equal(t, "first", ctx.Value(callerName{}))
			return db.load(ctx, id)
		})
	})
	gate.holds(t, 1)
	others := crowdOn(t, cache, 1, db, 20)

	cancel()
	_, err := first.wait(t)
	assert.ErrorIs(t, err, context.Canceled)
	gate.open()
	allReceive(t, row(1, 1), others...)
	assert.Equal(t, 1, db.counts().calls)
}

func everyCallerLeaves(t *testing.T, strategy cacheguard.Option) {
	cache, db := newCache(t, redistest.Start(t).Client(), strategy), newDatabase(1)
	gate := db.hold(t)
	ctx, cancel := context.WithCancel(t.Context())
	caller := startGet(ctx, cache, 1, db)
	gate.holds(t, 1)
	cancel()
	_, err := caller.wait(t)
	require.ErrorIs(t, err, context.Canceled)

	gate.open()
	eventually(t, "the value is stored", func() bool {
		_, err := cache.Peek(t.Context(), 1)
		return err == nil
	})
}

func waitersKeepTheirDeadlines(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1)
	a, b := newCache(t, server.Client(), strategy), newCache(t, server.Client(), strategy)
	gate := db.hold(t)
	patient := startGet(t.Context(), a, 1, db)
	gate.holds(t, 1)

	for _, cache := range []*productCache{a, b} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := startGet(ctx, cache, 1, db).wait(t)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		cancel()
	}
	gate.open()
	allReceive(t, row(1, 1), patient)
}

func cancellationWithRedisFrozen(t *testing.T, strategy cacheguard.Option) {
	const timeout = 300 * time.Millisecond
	rdb, network := redistest.Start(t).FaultyClient()
	cache, db := newCache(t, rdb, strategy, cacheguard.WithRedisTimeout(timeout)), newDatabase(1, 2)
	t.Cleanup(network.Restore)
	mustGet(t, cache, 1, db)
	db.hold(t)
	network.Freeze()

	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	began := time.Now()
	_, err := startGet(ctx, cache, 2, db).wait(t)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Less(t, time.Since(began), timeout+2*time.Second, "go-redis alone would wait for much longer")
}

func aLoaderEndsAbruptly(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1)
	cache := newCache(t, server.Client(), strategy, cacheguard.WithMaxLoads(1))
	for cause, end := range map[string]func(){"out of range": func() { panic("out of range") }, "exit": runtime.Goexit} {
		gate := db.hold(t)
		first := start(func() (product, error) {
			return cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) {
				defer end()
				return db.load(ctx, id)
			})
		})
		gate.holds(t, 1)
		callers := append(crowdOn(t, cache, 1, db, 5), first)
		gate.open()
		for _, caller := range callers {
			_, err := caller.wait(t)
			assert.ErrorContains(t, err, cause)
		}
		assert.Empty(t, server.Keys())
	}
	assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source)
	assert.EqualValues(t, 2, cache.Stats().LoadErrors)
}

func aLoaderOverruns(t *testing.T, strategy cacheguard.Option) {
	server, db := redistest.Start(t), newDatabase(1)
	cache := newCache(t, server.Client(), strategy, cacheguard.WithLoadTimeout(300*time.Millisecond))
	gate := db.hold(t)
	_, err := start(func() (product, error) {
		return cache.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) { return db.load(context.WithoutCancel(ctx), id) })
	}).wait(t)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, server.Keys())

	gate.admitNoMore()
	updated := db.write(1)
	assert.Equal(t, updated, mustGet(t, cache, 1, db).Value, "the key is free while the old loader runs")
	gate.open()
	eventually(t, "the old loader has returned", func() bool { return cache.Stats().Loading == 0 })
	assert.Equal(t, updated, mustGet(t, cache, 1, db).Value)
}

func TestGuardsWrapEachLoadInOrder(t *testing.T) {
	t.Parallel()
	var trace []any
	guard := func(name string) cacheguard.Option {
		return cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
			trace = append(trace, name)
			err := load(context.WithValue(ctx, callerName{}, "loader in "+name))
			trace = append(trace, err)
			return err
		})
	}
	cache, db := newCache(t, redistest.Start(t).Client(), guard("outer"), guard("inner")), newDatabase(1)
	load := func(ctx context.Context, id int64) (product, error) {
		trace = append(trace, ctx.Value(callerName{}))
		return db.load(ctx, id)
	}
	for range 2 {
		_, err := cache.Get(t.Context(), 1, load)
		require.NoError(t, err)
	}
	db.failWith(errQueryFailed)
	_, err := cache.Get(t.Context(), 2, load)
	assert.ErrorIs(t, err, errQueryFailed)
	assert.Equal(t, []any{
		"outer", "inner", "loader in inner", nil, nil,
		"outer", "inner", "loader in inner", errQueryFailed, errQueryFailed,
	}, trace)
}

func TestAGuardMayRetryALoad(t *testing.T) {
	t.Parallel()
	db := newDatabase(1)
	db.failWith(errQueryFailed)
	cache := newCache(t, redistest.Start(t).Client(), cacheguard.WithGuard(func(ctx context.Context, load func(context.Context) error) error {
		assert.ErrorIs(t, load(ctx), errQueryFailed)
		db.failWith(nil)
		return load(ctx)
	}))
	assert.Equal(t, row(1, 1), mustGet(t, cache, 1, db).Value)
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source)
}

func TestAFaultyGuardFailsTheLoadAndFreesTheKey(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase(1)
	db.failWith(errQueryFailed)
	type next = func(context.Context) error
	for cause, guard := range map[string]cacheguard.Guard{
		"no tickets":           func(context.Context, next) error { return errors.New("no tickets") },
		"nil map":              func(context.Context, next) error { panic("nil map") },
		"without calling load": func(context.Context, next) error { return nil },
		errQueryFailed.Error(): func(ctx context.Context, load next) error { _ = load(ctx); return nil },
	} {
		_, err := startGet(t.Context(), newCache(t, server.Client(), cacheguard.WithGuard(guard)), 1, db).wait(t)
		assert.ErrorContains(t, err, cause)
		assert.Empty(t, server.Keys(), cause)
	}
}
