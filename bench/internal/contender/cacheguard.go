package contender

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

// Guarded is cacheguard as a Cache, with the methods that no peer has.
type Guarded[K comparable, V any] struct {
	*cacheguard.Client[K, V]
	rdb  redis.UniversalClient
	load cacheguard.Loader[K, V]
}

// OpenGuarded starts one instance of cacheguard.
func OpenGuarded[K comparable, V any](config Config, load cacheguard.Loader[K, V]) (*Guarded[K, V], error) {
	options := []cacheguard.Option{cacheguard.WithTTL(config.ttl())}
	if config.Local {
		options = append(options, cacheguard.WithLocal(localEntries, config.ttl()))
	}
	rdb := config.Redis()
	client, err := cacheguard.New[K, V](rdb, config.Namespace, append(options, config.Options...)...)
	if err != nil {
		return nil, errors.Join(err, rdb.Close())
	}
	return &Guarded[K, V]{client, rdb, load}, nil
}

// Get reads through the instance's source.
func (c *Guarded[K, V]) Get(ctx context.Context, key K) (V, error) {
	return c.Client.Get(ctx, key, c.load)
}

// Delete invalidates one key.
func (c *Guarded[K, V]) Delete(ctx context.Context, key K) error { return c.Client.Delete(ctx, key) }

// Close also closes the connections.
func (c *Guarded[K, V]) Close() error { return errors.Join(c.Client.Close(), c.rdb.Close()) }

// AwaitBloom returns when the filter is in use. It reads key meanwhile, since a
// filter is built at first use.
func (c *Guarded[K, V]) AwaitBloom(ctx context.Context, key K) error {
	return server.Await(ctx, "the Bloom filter", func() bool {
		_, _ = c.Get(ctx, key)
		return c.Stats().Bloom == cacheguard.BloomReady
	})
}
