package cacheguard_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// These benchmarks time each public method, for work on the library. They need a real
// server (CACHEGUARD_REDIS=redis-server). The comparison with peers is in bench/.

const benchKeys = 10_000

type offer struct {
	ID          int64
	SKU, Name   string
	Description string
	Updated     time.Time
	Labels      []string
	Price       struct {
		Cents    int64
		Currency string
	}
}

// flatOffer has nothing that a copy would share.
type flatOffer struct {
	ID      int64
	Name    string
	Updated time.Time
}

func loadOffer(_ context.Context, id int64) (offer, error) {
	if id < 0 {
		return offer{}, cacheguard.ErrNotFound
	}
	o := offer{
		ID: id, SKU: "KB-4711-EU", Name: "Mechanical keyboard", Updated: time.Unix(1_800_000_000, 0).UTC(),
		Description: "Tenkeyless, with brown switches, a detachable cable and keycaps that outlast the desk.",
		Labels:      []string{"office", "input", "wired"},
	}
	o.Price.Cents, o.Price.Currency = 8900, "EUR"
	return o, nil
}

func loadFlatOffer(_ context.Context, id int64) (flatOffer, error) {
	return flatOffer{id, "Mechanical keyboard", time.Unix(1_800_000_000, 0).UTC()}, nil
}

func inBatches[V any](load cacheguard.Loader[int64, V]) cacheguard.BatchLoader[int64, V] {
	return func(ctx context.Context, ids []int64) (rows map[int64]V, err error) {
		rows = make(map[int64]V, len(ids))
		for i := 0; i < len(ids) && err == nil; i++ {
			rows[ids[i]], err = load(ctx, ids[i])
		}
		return rows, err
	}
}

func scanOffers(ctx context.Context, add func(int64) error) error {
	return cacheguard.Keys(idsUpTo(benchKeys)...)(ctx, add)
}

// warmCache returns a cache that holds the ids 1 to benchKeys.
func warmCache[V any](b *testing.B, load cacheguard.Loader[int64, V], opts ...cacheguard.Option) *cacheguard.Client[int64, V] {
	b.Helper()
	server := redistest.Start(b)
	if !server.IsReal() {
		b.Skip("miniredis says nothing about speed; set CACHEGUARD_REDIS=redis-server")
	}
	cache := newCacheOf[int64, V](b, server.Client(), "offer", append(opts, cacheguard.WithLoader(load))...)
	require.NoError(b, cache.Warm(b.Context(), scanOffers, inBatches(load)))
	b.ReportAllocs()
	return cache
}

// eachLoad times op on one goroutine and on 64. n is new on every call.
func eachLoad(b *testing.B, op func(ctx context.Context, n int64) error) {
	b.Helper()
	var calls atomic.Int64
	for _, load := range []struct {
		name       string
		goroutines int
	}{{"1", 1}, {"64", 64}} {
		b.Run(load.name, func(b *testing.B) {
			b.ReportAllocs()
			last := calls.Load() + int64(b.N)
			var wg sync.WaitGroup
			for range load.goroutines {
				wg.Go(func() {
					ctx, cancel := context.WithCancel(b.Context())
					defer cancel()
					for n := calls.Add(1); n <= last; n = calls.Add(1) {
						if err := op(ctx, n); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			wg.Wait()
		})
	}
}

func warmID(n int64) int64 { return n*7919%benchKeys + 1 }

func eachHit[V any](b *testing.B, cache *cacheguard.Client[int64, V]) {
	b.Helper()
	eachLoad(b, func(ctx context.Context, n int64) error {
		_, err := cache.Get(ctx, warmID(n), nil)
		return err
	})
}

func BenchmarkGet(b *testing.B) {
	local := cacheguard.WithLocal(2*benchKeys, time.Hour)
	b.Run("redis", func(b *testing.B) { eachHit(b, warmCache(b, loadOffer)) })
	b.Run("logical", func(b *testing.B) { eachHit(b, warmCache(b, loadOffer, cacheguard.WithLogicalExpire(time.Hour))) })
	b.Run("local", func(b *testing.B) { eachHit(b, warmCache(b, loadOffer, local)) })
	b.Run("flat", func(b *testing.B) { eachHit(b, warmCache(b, loadFlatOffer, local)) })
	b.Run("sampled", func(b *testing.B) { eachHit(b, warmCache(b, loadFlatOffer, local, cacheguard.WithHotKeys(10))) })
	b.Run("cold", func(b *testing.B) {
		cache := warmCache(b, loadOffer)
		eachLoad(b, func(ctx context.Context, n int64) error {
			_, err := cache.Get(ctx, benchKeys+n, nil)
			return err
		})
	})
	b.Run("rejected", func(b *testing.B) {
		cache := warmCache(b, loadOffer, cacheguard.WithBloom(benchKeys, 0.01, scanOffers))
		require.NoError(b, cache.RebuildBloom(b.Context()))
		eachLoad(b, func(ctx context.Context, n int64) error {
			_, _ = cache.Get(ctx, -n, nil)
			return nil
		})
	})
}

func BenchmarkGetEntry(b *testing.B) {
	cache := warmCache(b, loadOffer)
	eachLoad(b, func(ctx context.Context, n int64) error {
		_, err := cache.GetEntry(ctx, warmID(n), nil)
		return err
	})
}

func BenchmarkGetMany(b *testing.B) {
	cache, ids := warmCache(b, loadOffer), idsUpTo(benchKeys)
	eachLoad(b, func(ctx context.Context, n int64) error {
		_, err := cache.GetMany(ctx, ids[n*100%benchKeys:][:100], nil)
		return err
	})
}

func BenchmarkPeek(b *testing.B) {
	cache := warmCache(b, loadOffer)
	eachLoad(b, func(ctx context.Context, n int64) error {
		_, err := cache.Peek(ctx, warmID(n))
		return err
	})
}

func BenchmarkDelete(b *testing.B) {
	cache := warmCache(b, loadOffer)
	eachLoad(b, func(ctx context.Context, n int64) error { return cache.Delete(ctx, warmID(n)) })
}

func BenchmarkWrite(b *testing.B) {
	cache := warmCache(b, loadOffer)
	eachLoad(b, func(ctx context.Context, n int64) error {
		return cache.Write(ctx, []int64{warmID(n)}, func(context.Context) error { return nil })
	})
}

func BenchmarkSet(b *testing.B) {
	cache := warmCache(b, loadOffer)
	value, _ := loadOffer(b.Context(), 1)
	eachLoad(b, func(ctx context.Context, n int64) error { return cache.Set(ctx, warmID(n), value) })
}

func BenchmarkDeleteTag(b *testing.B) {
	cache := warmCache(b, loadOffer, cacheguard.WithTags(func(int64) []string { return []string{"all"} }))
	eachLoad(b, func(ctx context.Context, _ int64) error { return cache.DeleteTag(ctx, "all") })
}

func BenchmarkClear(b *testing.B) {
	cache := warmCache(b, loadOffer)
	for b.Loop() {
		require.NoError(b, cache.Clear(b.Context()))
		b.StopTimer()
		require.NoError(b, cache.Warm(b.Context(), scanOffers, inBatches(loadOffer)))
		b.StartTimer()
	}
}

func BenchmarkWarm(b *testing.B) {
	cache := warmCache(b, loadOffer)
	for b.Loop() {
		b.StopTimer()
		require.NoError(b, cache.Clear(b.Context()))
		b.StartTimer()
		require.NoError(b, cache.Warm(b.Context(), scanOffers, inBatches(loadOffer)))
	}
}

// BenchmarkKeepWarm times the scan of a pass over keys that are all fresh.
func BenchmarkKeepWarm(b *testing.B) {
	cache := warmCache(b, loadOffer)
	for b.Loop() {
		ctx, stop := context.WithCancel(b.Context())
		err := cache.KeepWarm(ctx, func(ctx context.Context, add func(int64) error) error {
			defer stop()
			return scanOffers(ctx, add)
		}, nil)
		require.ErrorIs(b, err, context.Canceled)
	}
}

func BenchmarkRebuildBloom(b *testing.B) {
	cache := warmCache(b, loadOffer, cacheguard.WithBloom(benchKeys, 0.01, scanOffers))
	for b.Loop() {
		require.NoError(b, cache.RebuildBloom(b.Context()))
	}
}

func BenchmarkStatsAndName(b *testing.B) {
	cache := warmCache(b, loadOffer)
	for b.Loop() {
		_, _ = cache.Name(), cache.Stats()
	}
}

func BenchmarkHotKeys(b *testing.B) {
	cache := warmCache(b, loadOffer, cacheguard.WithHotKeys(10))
	_, err := cache.GetMany(b.Context(), idsUpTo(benchKeys), nil)
	require.NoError(b, err)
	for b.Loop() {
		cache.HotKeys()
	}
}

func BenchmarkNewAndClose(b *testing.B) {
	rdb := redistest.Start(b).Client()
	for b.Loop() {
		cache, err := cacheguard.New[int64, offer](rdb, "offer")
		require.NoError(b, err)
		require.NoError(b, cache.Close())
	}
}
