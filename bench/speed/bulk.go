package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

// The calls in this file have no counterpart among the peers. Each comes with
// what a user would write with go-redis alone.

const (
	rawName  = "raw go-redis"
	rawBatch = 1000
)

// ours enters cacheguard, with its defaults, for work that is built on its client.
func ours(name string, build func(context.Context, *stage, *guarded) (work, error)) entrant {
	return entrant{name: name, open: func(ctx context.Context, st *stage) (work, error) {
		cache, err := st.guarded(st.config(), catalog.Load)
		if err != nil {
			return work{}, err
		}
		return build(ctx, st, cache)
	}}
}

func warm(ctx context.Context, cache *guarded, n int) error {
	return cache.Warm(ctx, catalog.Scan(0, int64(n)), catalog.LoadMany)
}

// spread returns size different ids, starting at first.
func spread(first int64, size int) []int64 {
	ids := make([]int64, size)
	for i := range ids {
		ids[i] = (first + int64(i)*7) % catalog.Rows
	}
	return ids
}

// batches times reads of size cached keys.
func batches(callers, size int, getMany func(context.Context, []int64) (map[int64]catalog.Product, error)) work {
	return work{callers: callers, units: size, ids: draw(catalog.Rows, false), op: func(ctx context.Context, first int64) error {
		ids := spread(first, size)
		found, err := getMany(ctx, ids)
		for _, id := range ids {
			if product := found[id]; err == nil && !product.Is(id) {
				return fmt.Errorf("got a wrong value for id %d", id)
			}
		}
		return err
	}}
}

func getMany(name string, callers, size int) entrant {
	return ours(name, func(ctx context.Context, _ *stage, cache *guarded) (work, error) {
		return batches(callers, size, func(ctx context.Context, ids []int64) (map[int64]catalog.Product, error) {
			return cache.GetMany(ctx, ids, func(context.Context, []int64) (map[int64]catalog.Product, error) {
				return nil, errors.New("a warmed key was missing")
			})
		}), warm(ctx, cache, catalog.Rows)
	})
}

func rawKey(id int64) string { return "cg:raw:" + catalog.Key(id) }

func rawMGet(callers, size int) entrant {
	return entrant{name: rawName, open: func(ctx context.Context, st *stage) (work, error) {
		rdb := st.raw()
		return batches(callers, size, func(ctx context.Context, ids []int64) (map[int64]catalog.Product, error) {
			keys := make([]string, len(ids))
			for i, id := range ids {
				keys[i] = rawKey(id)
			}
			replies, err := rdb.MGet(ctx, keys...).Result()
			found := make(map[int64]catalog.Product, len(ids))
			for i := 0; i < len(replies) && err == nil; i++ {
				reply, _ := replies[i].(string)
				found[ids[i]], err = contender.Decode[catalog.Product](reply)
			}
			return found, err
		}), rawFill(ctx, rdb, catalog.Rows, rawBatch)
	}}
}

// rawFill stores n products, batch to a round trip.
func rawFill(ctx context.Context, rdb redis.UniversalClient, n, batch int) error {
	pipe := rdb.Pipeline()
	var target redis.Cmdable = pipe
	if batch == 1 {
		target = rdb
	}
	for id := range int64(n) {
		data, err := json.Marshal(catalog.NewProduct(id))
		if err == nil {
			err = target.Set(ctx, rawKey(id), data, 30*time.Minute).Err()
		}
		if err == nil && pipe.Len() == batch {
			_, err = pipe.Exec(ctx)
		}
		if err != nil {
			return err
		}
	}
	_, err := pipe.Exec(ctx)
	return err
}

// expectKeys allows for a few keys of bookkeeping.
func (st *stage) expectKeys(ctx context.Context, n int) error {
	size, err := st.admin().DBSize(ctx).Result()
	if err == nil && (size < int64(n) || size > int64(n)+10) {
		return fmt.Errorf("there are %d keys in Redis, not %d", size, n)
	}
	return err
}

// filling times fill, which must store n keys in an empty Redis.
func (st *stage) filling(n int, fill func(context.Context) error) work {
	return work{
		units:   n,
		prepare: func(ctx context.Context) error { return st.admin().FlushAll(ctx).Err() },
		op:      func(ctx context.Context, _ int64) error { return fill(ctx) },
		verify:  func(ctx context.Context, _ sample) error { return st.expectKeys(ctx, n) },
	}
}

// emptying times empty, which must remove the n keys that fill stores.
func (st *stage) emptying(n int, fill, empty func(context.Context) error) work {
	return work{
		units:   n,
		prepare: func(ctx context.Context) error { return errors.Join(fill(ctx), st.expectKeys(ctx, n)) },
		op:      func(ctx context.Context, _ int64) error { return empty(ctx) },
		verify:  func(ctx context.Context, _ sample) error { return st.expectKeys(ctx, 0) },
	}
}

func warming(name string, n int) entrant {
	return ours(name, func(_ context.Context, st *stage, cache *guarded) (work, error) {
		return st.filling(n, func(ctx context.Context) error { return warm(ctx, cache, n) }), nil
	})
}

func rawSets(name string, n, batch int) entrant {
	return entrant{name: name, tuned: batch > 1, open: func(_ context.Context, st *stage) (work, error) {
		rdb := st.raw()
		return st.filling(n, func(ctx context.Context) error { return rawFill(ctx, rdb, n, batch) }), nil
	}}
}

func clearing(name string, n int) entrant {
	return ours(name, func(_ context.Context, st *stage, cache *guarded) (work, error) {
		return st.emptying(n, func(ctx context.Context) error { return warm(ctx, cache, n) }, cache.Clear), nil
	})
}

func rawScanAndUnlink(n int) entrant {
	return entrant{name: rawName, open: func(_ context.Context, st *stage) (work, error) {
		rdb := st.raw()
		fill := func(ctx context.Context) error { return rawFill(ctx, rdb, n, rawBatch) }
		return st.emptying(n, fill, func(ctx context.Context) error {
			for cursor := uint64(0); ; {
				keys, next, err := rdb.Scan(ctx, cursor, "cg:raw:*", rawBatch).Result()
				if len(keys) > 0 {
					err = rdb.Unlink(ctx, keys...).Err()
				}
				if cursor = next; cursor == 0 || err != nil {
					return err
				}
			}
		}), nil
	}}
}

func deleteMany(name string, size int) entrant {
	return ours(name, func(ctx context.Context, _ *stage, cache *guarded) (work, error) {
		return work{units: size, ids: draw(catalog.Rows, false), op: func(ctx context.Context, first int64) error {
			return cache.Client.Delete(ctx, spread(first, size)...)
		}}, warm(ctx, cache, catalog.Rows)
	})
}

// writing times Write around a write that costs nothing.
func writing(callers int) entrant {
	return ours(string(contender.Cacheguard), func(ctx context.Context, _ *stage, cache *guarded) (work, error) {
		return work{callers: callers, ids: draw(catalog.Rows, false), op: func(ctx context.Context, id int64) error {
			return cache.Write(ctx, []int64{id}, func(context.Context) error { return nil })
		}}, warm(ctx, cache, catalog.Rows)
	})
}
