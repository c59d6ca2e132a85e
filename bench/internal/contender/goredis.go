package contender

import (
	"context"
	"io"

	"github.com/go-redis/cache/v9"
	"github.com/goccy/go-json"
)

type goRedisCache[K comparable, V any] struct {
	peer[K, V]
	io.Closer
	cache *cache.Cache
}

func openGoRedisCache[K comparable, V any](p peer[K, V], config Config, tuned bool) Cache[K, V] {
	rdb := config.Redis()
	options := &cache.Options{Redis: rdb}
	if config.Local {
		options.LocalCache = cache.NewTinyLFU(localEntries, p.ttl)
	}
	if tuned {
		options.Marshal = json.Marshal
		options.Unmarshal = func(data []byte, value any) error {
			return json.UnmarshalOf(data, value.(*V), json.DecodeNoCopyString())
		}
	}
	return &goRedisCache[K, V]{p, rdb, cache.New(options)}
}

func (c *goRedisCache[K, V]) Get(ctx context.Context, key K) (V, error) {
	var value V
	err := c.cache.Once(&cache.Item{
		Ctx: ctx, Key: c.key(key), Value: &value, TTL: c.ttl,
		Do: func(*cache.Item) (any, error) { return c.Load(ctx, key) },
	})
	return value, err
}

func (c *goRedisCache[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.cache.Set(&cache.Item{Ctx: ctx, Key: c.key(key), Value: value, TTL: c.ttl})
}

func (c *goRedisCache[K, V]) Delete(ctx context.Context, key K) error {
	return c.cache.Delete(ctx, c.key(key))
}
