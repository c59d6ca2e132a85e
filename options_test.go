package cacheguard_test

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestNewNamesEachBadOption(t *testing.T) {
	t.Parallel()
	rdb, scan, nan := redistest.Start(t).Client(), cacheguard.Keys[int64](1), math.NaN()
	// These make the options that need another one bad for their own sake only.
	needed := []cacheguard.Option{cacheguard.WithStaleIfError(time.Hour), cacheguard.WithLocal(1, time.Second), cacheguard.WithBloom(1, 0.01, scan)}
	for name, bad := range map[string][]cacheguard.Option{
		"an option is nil": {nil},
		"WithTTL":          {cacheguard.WithTTL(300), cacheguard.WithTTL(0), cacheguard.WithTTL(-time.Hour), cacheguard.WithTTL(cacheguard.Forever)},
		"WithTTLFunc":      {cacheguard.WithTTLFunc[int64, product](nil), cacheguard.WithTTLFunc(func(int64, *product) time.Duration { return 0 })},
		"WithJitter":       {cacheguard.WithJitter(-0.1), cacheguard.WithJitter(1), cacheguard.WithJitter(nan)},
		"WithLocal":        {cacheguard.WithLocal(0, time.Second), cacheguard.WithLocal(-1, time.Second), cacheguard.WithLocal(1, 0), cacheguard.WithLocal(1, 5)},
		"WithClone":        {cacheguard.WithClone[product](nil), cacheguard.WithClone(strings.Clone)},
		"WithMaxLoads":     {cacheguard.WithMaxLoads(0), cacheguard.WithMaxLoads(-1)},
		"WithLoadTimeout":  {cacheguard.WithLoadTimeout(30), cacheguard.WithLoadTimeout(0)},
		"WithRedisTimeout": {cacheguard.WithRedisTimeout(500), cacheguard.WithRedisTimeout(-1)},
		"WithLoadBreaker": {
			cacheguard.WithLoadBreaker(0, time.Second), cacheguard.WithLoadBreaker(50, time.Second),
			cacheguard.WithLoadBreaker(nan, time.Second), cacheguard.WithLoadBreaker(0.5, 10),
		},
		"WithStaleIfError":  {cacheguard.WithStaleIfError(0), cacheguard.WithStaleIfError(60)},
		"WithSoftTimeout":   {cacheguard.WithSoftTimeout(0), cacheguard.WithSoftTimeout(100), cacheguard.WithSoftTimeout(time.Hour)},
		"WithFallback":      {cacheguard.WithFallback[int64, product](nil), cacheguard.WithFallback(func(context.Context, int, error) (product, error) { return product{}, nil })},
		"WithLogicalExpire": {cacheguard.WithLogicalExpire(0), cacheguard.WithLogicalExpire(-1)},
		"WithRefreshAhead":  {cacheguard.WithRefreshAhead(0), cacheguard.WithRefreshAhead(1), cacheguard.WithRefreshAhead(nan)},
		"WithHotKeys":       {cacheguard.WithHotKeys(0), cacheguard.WithHotKeys(math.MaxInt)},
		"WithNullTTL":       {cacheguard.WithNullTTL(60), cacheguard.WithNullTTL(-time.Second)},
		"WithNotFound":      {cacheguard.WithNotFound(errNoRecord, nil)},
		"WithValidator":     {cacheguard.WithValidator[int64](nil), cacheguard.WithValidator(func(string) error { return nil })},
		"WithBloom": {
			cacheguard.WithBloom(0, 0.01, scan), cacheguard.WithBloom(1, 0, scan), cacheguard.WithBloom(1, 1, scan), cacheguard.WithBloom(1, nan, scan),
			cacheguard.WithBloom(1e9, 0.01, scan), cacheguard.WithBloom(math.MaxUint, 1e-300, scan),
			cacheguard.WithBloom[int64](1, 0.01, nil), cacheguard.WithBloom(1, 0.01, cacheguard.Keys("a")),
		},
		"WithBloomRebuild": {cacheguard.WithBloomRebuild(0), cacheguard.WithBloomRebuild(3600)},
		"WithRateLimit":    {cacheguard.WithRateLimit(0, 1, nil), cacheguard.WithRateLimit(nan, 1, nil), cacheguard.WithRateLimit(1, 0, nil)},
		"WithReplicaLag":   {cacheguard.WithReplicaLag(2), cacheguard.WithReplicaLag(-time.Second)},
		"WithTags":         {cacheguard.WithTags[int64](nil), cacheguard.WithTags(strings.Fields)},
		"WithLoader":       {cacheguard.WithLoader[int64, product](nil), cacheguard.WithLoader(func(context.Context, int64) (string, error) { return "", nil })},
		"WithGuard":        {cacheguard.WithGuard(nil), cacheguard.WithGuard(cacheguard.MaxLoads(0))},
		"WithCodec":        {cacheguard.WithCodec(nil), cacheguard.WithCodec(codec.Compressed(nil, 0))},
		"WithKeyFunc":      {cacheguard.WithKeyFunc[int64](nil), cacheguard.WithKeyFunc(strings.ToLower)},
		"WithPrefix":       {cacheguard.WithPrefix(""), cacheguard.WithPrefix(":"), cacheguard.WithPrefix("a{}")},
		"WithLogger":       {cacheguard.WithLogger(nil)},
		"WithClock":        {cacheguard.WithClock(nil)},
	} {
		for i, opt := range bad {
			cache, err := cacheguard.New[int64, product](rdb, "product", append(needed, opt)...)
			assert.Nil(t, cache)
			if assert.Error(t, err, "%s, case %d", name, i) {
				assert.Regexp(t, `(?m)^cacheguard: product: `+name+`\b`, err.Error())
			}
		}
	}
}

func TestNewRefusesOptionsThatClashOrStandAlone(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	for want, opts := range map[string][]cacheguard.Option{
		"WithMutex and WithSingleflight":          {cacheguard.WithMutex(), cacheguard.WithSingleflight()},
		"WithSingleflight and WithLogicalExpire":  {cacheguard.WithSingleflight(), cacheguard.WithLogicalExpire(time.Hour)},
		"WithLogicalExpire and WithMutex":         {cacheguard.WithLogicalExpire(time.Hour), cacheguard.WithMutex()},
		"WithSoftTimeout: needs WithStaleIfError": {cacheguard.WithSoftTimeout(time.Second)},
		"WithBloomRebuild: needs WithBloom":       {cacheguard.WithBloomRebuild(time.Hour)},
		"WithClone: needs WithLocal":              {cacheguard.WithClone(func(p product) product { return p })},
	} {
		_, err := cacheguard.New[int64, product](rdb, "product", opts...)
		assert.ErrorContains(t, err, want)
	}
}

func TestNewReportsEveryProblemAtOnce(t *testing.T) {
	t.Parallel()
	_, err := cacheguard.New[float64, func()](nil, "product", cacheguard.WithTTL(300), cacheguard.WithJitter(1.5), cacheguard.WithValidator(positiveID))
	require.Error(t, err)
	assert.ElementsMatch(t, []string{
		"cacheguard: product: WithTTL(300ns): must be at least 1ms; a duration needs a unit, as in 300*time.Second",
		"cacheguard: product: WithJitter(1.5): must be at least 0 and below 1",
		"cacheguard: product: WithValidator: got a func(int64) error, but this cache needs a func(float64) error",
		"cacheguard: product: the Redis client is nil",
		"cacheguard: product: key type float64: float64 has no unambiguous text; use WithKeyFunc",
		"cacheguard: product: value type func() holds a func(), which JSON cannot encode; remove it or use WithCodec",
	}, strings.Split(err.Error(), "\n"))
}

func TestNewRefusesABadClientOrName(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{})
	t.Cleanup(func() { _ = ring.Close() })
	_, err := cacheguard.New[int64, product](ring, "product")
	assert.ErrorContains(t, err, "Ring moves keys between shards")
	_, err = cacheguard.New[int64, product]((*redis.Client)(nil), "product")
	assert.ErrorContains(t, err, "client is nil")
	_, err = cacheguard.New[int64, product](redistest.Start(t).Client(), "")
	assert.ErrorContains(t, err, "name is empty")
}

func TestTheLargestSettingsStillCache(t *testing.T) {
	t.Parallel()
	rdb, longest := redistest.Start(t).Client(), cacheguard.Forever-1
	for _, opts := range [][]cacheguard.Option{
		{cacheguard.WithTTL(longest), cacheguard.WithStaleIfError(longest), cacheguard.WithTags(func(int) []string { return []string{"all"} })},
		{cacheguard.WithTTLFunc(func(int, string) time.Duration { return cacheguard.Forever })},
		{cacheguard.WithLoadTimeout(cacheguard.Forever), cacheguard.WithRedisTimeout(cacheguard.Forever), cacheguard.WithMaxLoads(math.MaxInt)},
		{cacheguard.WithRateLimit(math.Inf(1), math.MaxInt, nil), cacheguard.WithReplicaLag(longest)},
	} {
		assertRoundTrip(t, rdb, "tea", opts...)
	}
}

func TestAKeyTypeWithoutTextNeedsAKeyFunc(t *testing.T) {
	t.Parallel()
	type query struct{ Name *string }
	server := redistest.Start(t)
	_, err := cacheguard.New[query, int](server.Client(), "search")
	assert.ErrorContains(t, err, "*string has no unambiguous text; use WithKeyFunc")

	cache := newCacheOf[query, int](t, server.Client(), "search", cacheguard.WithKeyFunc(func(q query) string { return strings.ToLower(*q.Name) }))
	for i, name := range []string{"Tea", "TEA"} {
		got, err := cache.Get(t.Context(), query{&name}, func(context.Context, query) (int, error) { return i, nil })
		require.NoError(t, err)
		assert.Zero(t, got, "keys with the same text share an entry")
	}
	assert.Equal(t, []string{"cg:search:tea"}, server.Keys())
}

func TestCachesNeverOverlap(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	for i, c := range []struct{ prefix, name, key string }{
		{"cg", "a", "b:c"}, {"cg", "a:b", "c"}, {"cg", "a%3Ab", "c"}, {"shop", "a", "b:c"}, {"cg", "a#tag", "c"}, {"cg", "*", "c"}, {"cg", "{é} ", "c"},
	} {
		cache := newCacheOf[string, int](t, rdb, c.name, cacheguard.WithPrefix(c.prefix))
		for _, load := range []int{i, -1} {
			got, err := cache.Get(t.Context(), c.key, func(context.Context, string) (int, error) { return load, nil })
			require.NoError(t, err)
			assert.Equal(t, i, got, "%+v", c)
		}
		assert.Equal(t, c.name, cache.Name())
	}
}

func TestHealthyCallsAreNeverLogged(t *testing.T) {
	t.Parallel()
	var log logs
	everything := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	cache, db := newCache(t, redistest.Start(t).Client(), cacheguard.WithLogger(everything)), newDatabase(1)
	for _, id := range []int64{1, 1, 2, 2} {
		_, _ = cache.Get(t.Context(), id, db.load)
	}
	require.NoError(t, cache.Delete(t.Context(), 1))
	assert.Empty(t, log.String())

	for range 3 {
		_, _ = cache.Get(t.Context(), 3, func(context.Context, int64) (product, error) { panic("nil map") })
	}
	assert.Equal(t, 1, log.count("cache=product"), "a fault that repeats is logged once")
}
