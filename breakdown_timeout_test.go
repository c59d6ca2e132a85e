package cacheguard_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/faultnet"
)

// hungLoad starts a Get whose loader ignores its context, and returns once that runs.
// Redis is away, so that no socket stops the fake clock.
func hungLoad(t *testing.T, option cacheguard.Option) (cache *productCache, outcome <-chan error) {
	t.Helper()
	var network faultnet.Network
	network.Down()
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", Dialer: network.Dial})
	t.Cleanup(func() {
		assert.NoError(t, rdb.Close())
		time.Sleep(time.Minute) // of the fake clock, for go-redis to stop dialling
	})
	cache = newCache(t, rdb, option)
	began, result := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := cache.Get(t.Context(), 1, func(context.Context, int64) (product, error) {
			close(began)
			<-t.Context().Done()
			return product{}, nil
		})
		result <- err
	}()
	<-began
	return cache, result
}

func TestAVeryShortLoadTimeoutIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 2 * time.Millisecond
		_, outcome := hungLoad(t, cacheguard.WithLoadTimeout(timeout))
		began := time.Now()
		require.ErrorIs(t, <-outcome, context.DeadlineExceeded)
		assert.Equal(t, timeout, time.Since(began))
	})
}

func TestCloseEndsANewLoadUnderAVeryShortRedisTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, outcome := hungLoad(t, cacheguard.WithRedisTimeout(2*time.Millisecond))
		require.NoError(t, cache.Close())
		require.Len(t, outcome, 1)
		assert.ErrorIs(t, <-outcome, cacheguard.ErrClosed)
	})
}
