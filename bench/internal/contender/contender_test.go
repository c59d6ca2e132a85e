package contender_test

import (
	"context"
	"os/exec"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

// A contender that kept a copy in memory would win the Redis rows without going there.
func TestWithoutLocalEveryReadIsAnsweredByRedis(t *testing.T) {
	if _, err := exec.LookPath("redis-server"); err != nil {
		t.Skip("needs redis-server on PATH")
	}
	for _, name := range []contender.Name{
		contender.Cacheguard, contender.GoRedisCache, contender.GoZero, contender.Rueidisaside,
		contender.Sturdyc, contender.GoRedisCacheTuned, contender.RueidisasideTuned,
	} {
		t.Run(string(name), func(t *testing.T) {
			ctx := t.Context()
			redis, err := server.Start(context.WithoutCancel(ctx))
			require.NoError(t, err)
			t.Cleanup(redis.Stop)
			var loads atomic.Int64
			cache, err := contender.Open(name, contender.Config{Addrs: []string{redis.Addr}, Namespace: "product"},
				contender.Source[int64, catalog.Product]{Key: catalog.Key, Load: func(ctx context.Context, id int64) (catalog.Product, error) {
					loads.Add(1)
					return catalog.Load(ctx, id)
				}})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, cache.Close()) })
			read := func(wantLoads int64) {
				product, err := cache.Get(ctx, 7)
				require.NoError(t, err)
				require.True(t, product.Is(7), "got %+v", product)
				require.Equal(t, wantLoads, loads.Load())
				// sturdyc stores in the background.
				require.NoError(t, server.Await(ctx, "the store", func() bool { return redis.Client.DBSize(ctx).Val() > 0 }))
			}

			read(1)
			read(1)
			require.NoError(t, redis.Client.FlushAll(ctx).Err())
			read(2)
			require.NoError(t, cache.Delete(ctx, 7))
			read(3)
		})
	}
}
