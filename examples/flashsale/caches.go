package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
)

// A cache is what one instance of the app puts in front of the database.
type cache interface {
	Get(ctx context.Context, id int64, load cacheguard.Loader[int64, Product]) (Product, error)
	// Stock caches the whole catalogue, for every instance.
	Stock(ctx context.Context, catalogue map[int64]Product) error
	Close() error
}

// A side is one of the two contenders. Its caches keep their keys under prefix.
type side struct {
	name   string
	colour colour
	open   func(rdb *redis.Client, prefix string, act act, ids cacheguard.Scan[int64]) (cache, error)
}

var (
	plainSide   = side{"cache-aside", red, openPlain}
	guardedSide = side{"cacheguard", green, openGuarded}
)

// plain is cache-aside as it is usually written: read, load on a miss, store.
type plain struct {
	rdb    *redis.Client
	prefix string
	ttl    func(id int64) time.Duration
}

func openPlain(rdb *redis.Client, prefix string, act act, _ cacheguard.Scan[int64]) (cache, error) {
	return plain{rdb, prefix, act.ttl}, nil
}

func (c plain) Get(ctx context.Context, id int64, load cacheguard.Loader[int64, Product]) (Product, error) {
	var product Product
	cached, err := c.rdb.Get(ctx, c.key(id)).Bytes()
	if err == nil && json.Unmarshal(cached, &product) == nil {
		return product, nil
	}
	redisIsUp := err == nil || errors.Is(err, redis.Nil)

	product, err = load(ctx, id)
	// A failing Redis is not waited for twice, and never fails the request.
	if err == nil && redisIsUp {
		_ = c.store(ctx, c.rdb, product)
	}
	return product, err
}

func (c plain) Stock(ctx context.Context, catalogue map[int64]Product) error {
	_, err := c.rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, product := range catalogue {
			if err := c.store(ctx, pipe, product); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

func (plain) Close() error { return nil }

func (c plain) store(ctx context.Context, to redis.Cmdable, product Product) error {
	encoded, err := json.Marshal(product)
	if err != nil {
		return err
	}
	return to.Set(ctx, c.key(product.ID), encoded, c.ttl(product.ID)).Err()
}

func (c plain) key(id int64) string { return fmt.Sprintf("%s:product:%d", c.prefix, id) }

// guarded is cacheguard with its defaults, the act's TTLs and the act's guards.
type guarded struct {
	*cacheguard.Client[int64, Product]
}

func openGuarded(rdb *redis.Client, prefix string, act act, ids cacheguard.Scan[int64]) (cache, error) {
	client, err := cacheguard.New[int64, Product](rdb, "product", append(act.guards(ids),
		cacheguard.WithPrefix(prefix),
		cacheguard.WithTTLFunc(func(id int64, _ Product) time.Duration { return act.ttl(id) }),
		cacheguard.WithLogger(slog.New(slog.DiscardHandler)),
	)...)
	return guarded{client}, err
}

func (c guarded) Stock(ctx context.Context, catalogue map[int64]Product) error {
	ids := cacheguard.Keys(slices.Collect(maps.Keys(catalogue))...)
	return c.Warm(ctx, ids, func(context.Context, []int64) (map[int64]Product, error) { return catalogue, nil })
}
