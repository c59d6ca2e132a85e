package contender

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"
)

type sturdy[K comparable, V any] struct {
	peer[K, V]
	cache *sturdyc.Client[V]
	rdb   redis.UniversalClient
}

func openSturdyc[K comparable, V any](p peer[K, V], config Config) Cache[K, V] {
	const shards = 10
	store := sturdyStore{rdb: config.Redis(), ttl: p.ttl + config.KeepStale}
	options := []sturdyc.Option{
		sturdyc.WithDistributedStorage(store),
		sturdyc.WithMissingRecordStorage(),
		sturdyc.WithNoContinuousEvictions(),
	}
	if config.KeepStale > 0 {
		options = append(options,
			sturdyc.WithEarlyRefreshes(p.ttl/4, p.ttl/2, p.ttl, 10*time.Millisecond),
			sturdyc.WithDistributedStorageEarlyRefreshes(store, p.ttl/4))
	}
	if config.Local {
		return &sturdy[K, V]{p, sturdyc.New[V](localEntries, shards, store.ttl, 10, options...), store.rdb}
	}
	// Its memory has no switch. Shards that are full of expired entries and
	// never evict come to the same.
	return &sturdy[K, V]{p, sturdyc.New[V](shards, shards, shards*time.Nanosecond, 0, options...), store.rdb}
}

func (c *sturdy[K, V]) Get(ctx context.Context, key K) (V, error) {
	value, err := c.cache.GetOrFetch(ctx, c.key(key), func(ctx context.Context) (V, error) {
		loaded, err := c.Load(ctx, key)
		if errors.Is(err, ErrAbsent) {
			err = sturdyc.ErrNotFound
		}
		return loaded, err
	})
	switch {
	case err == nil, errors.Is(err, sturdyc.ErrOnlyCachedRecords): // the latter comes with a stale value
		return value, nil
	case errors.Is(err, sturdyc.ErrMissingRecord):
		return value, ErrAbsent
	default:
		return value, err
	}
}

// Set is unsupported: sturdyc's own reaches only its memory, and its format in Redis is private.
func (c *sturdy[K, V]) Set(context.Context, K, V) error { return errors.ErrUnsupported }

func (c *sturdy[K, V]) Delete(ctx context.Context, key K) error {
	c.cache.Delete(c.key(key))
	return c.rdb.Del(ctx, c.key(key)).Err()
}

func (c *sturdy[K, V]) Close() error { return c.rdb.Close() }

// sturdyStore is the Redis adapter that sturdyc leaves to its user. Its
// interface has no way to report an error.
type sturdyStore struct {
	// The embedded nil stands for the batch methods, which GetOrFetch never calls.
	sturdyc.DistributedStorageWithDeletions
	rdb redis.UniversalClient
	ttl time.Duration
}

func (s sturdyStore) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.rdb.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s sturdyStore) Set(ctx context.Context, key string, data []byte) {
	s.rdb.Set(ctx, key, data, s.ttl)
}

func (s sturdyStore) Delete(ctx context.Context, key string) { s.rdb.Del(ctx, key) }
