package cacheguard_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
)

// exampleRedis stands in for the client of your own Redis.
func exampleRedis() (rdb *redis.Client, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		rdb.Close()
		server.Close()
	}
}

func Example() {
	ctx := context.Background()
	rdb, stop := exampleRedis()
	defer stop()

	prices := map[string]int{"tea": 300}
	load := func(ctx context.Context, item string) (int, error) {
		fmt.Println("querying", item)
		return prices[item], nil
	}
	cache, err := cacheguard.New[string, int](rdb, "price", cacheguard.WithTTL(time.Hour))
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	fmt.Println(cache.Get(ctx, "tea", load))
	fmt.Println(cache.Get(ctx, "tea", load))

	// The one rule: Delete after every insert, update or delete.
	prices["tea"] = 350
	if err := cache.Delete(ctx, "tea"); err != nil {
		panic(err)
	}
	fmt.Println(cache.Get(ctx, "tea", load))
	// Output:
	// querying tea
	// 300 <nil>
	// 300 <nil>
	// querying tea
	// 350 <nil>
}

func ExampleNew_badOptions() {
	rdb, stop := exampleRedis()
	defer stop()

	_, err := cacheguard.New[string, int](rdb, "price", cacheguard.WithTTL(300), cacheguard.WithJitter(1.5))
	fmt.Println(err)
	// Output:
	// cacheguard: price: WithTTL(300ns): must be at least 1ms; a duration needs a unit, as in 300*time.Second
	// cacheguard: price: WithJitter(1.5): must be at least 0 and below 1
}

// However many callers miss one key, on however many instances, it is loaded once.
func ExampleClient_Get_hotKey() {
	rdb, stop := exampleRedis()
	defer stop()

	var queries, answers atomic.Int64
	load := func(ctx context.Context, item string) (int, error) {
		queries.Add(1)
		return 300, nil
	}
	var callers sync.WaitGroup
	for range 3 {
		instance, err := cacheguard.New[string, int](rdb, "price", cacheguard.WithRedisTimeout(5*time.Second))
		if err != nil {
			panic(err)
		}
		defer instance.Close()
		for range 100 {
			callers.Go(func() {
				if _, err := instance.Get(context.Background(), "tea", load); err == nil {
					answers.Add(1)
				}
			})
		}
	}
	callers.Wait()
	fmt.Println(answers.Load(), "answers from", queries.Load(), "query")
	// Output: 300 answers from 1 query
}

// That a row does not exist is cached too.
func ExampleClient_Get_absentRow() {
	rdb, stop := exampleRedis()
	defer stop()
	cache, err := cacheguard.New[string, int](rdb, "price")
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	for range 2 {
		_, err := cache.Get(context.Background(), "unicorn", func(ctx context.Context, item string) (int, error) {
			fmt.Println("querying", item)
			return 0, sql.ErrNoRows
		})
		fmt.Println(errors.Is(err, cacheguard.ErrNotFound), errors.Is(err, sql.ErrNoRows))
	}
	// Output:
	// querying unicorn
	// true true
	// true true
}

func ExampleClient_GetEntry() {
	rdb, stop := exampleRedis()
	defer stop()
	cache, err := cacheguard.New[string, int](rdb, "price",
		cacheguard.WithLoader(func(ctx context.Context, item string) (int, error) { return 300, nil }))
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	for range 2 {
		entry, err := cache.GetEntry(context.Background(), "tea", nil)
		fmt.Println(entry.Value, entry.Source, err)
	}
	// Output:
	// 300 loader <nil>
	// 300 redis <nil>
}

func ExampleClient_GetMany() {
	ctx := context.Background()
	rdb, stop := exampleRedis()
	defer stop()
	cache, err := cacheguard.New[string, int](rdb, "price")
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	prices := map[string]int{"tea": 300, "coffee": 400}
	load := func(ctx context.Context, items []string) (map[string]int, error) {
		fmt.Println("querying", items)
		found := map[string]int{}
		for _, item := range items {
			if price, ok := prices[item]; ok {
				found[item] = price
			}
		}
		return found, nil
	}
	fmt.Println(cache.GetMany(ctx, []string{"tea", "unicorn"}, load))
	fmt.Println(cache.GetMany(ctx, []string{"tea", "coffee", "unicorn"}, load))
	// Output:
	// querying [tea unicorn]
	// map[tea:300] <nil>
	// querying [coffee]
	// map[coffee:400 tea:300] <nil>
}

// Inside a transaction, read past the cache, so that nobody else sees uncommitted rows.
func ExampleBypass() {
	ctx := context.Background()
	rdb, stop := exampleRedis()
	defer stop()
	cache, err := cacheguard.New[string, int](rdb, "price")
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	uncommitted := func(ctx context.Context, item string) (int, error) { return 350, nil }
	fmt.Println(cache.Get(cacheguard.Bypass(ctx), "tea", uncommitted))
	_, err = cache.Peek(ctx, "tea")
	fmt.Println(err)
	// Output:
	// 350 <nil>
	// cacheguard: not cached
}

func ExampleWithGuard() {
	rdb, stop := exampleRedis()
	defer stop()
	retryOnce := func(ctx context.Context, load func(context.Context) error) error {
		if err := load(ctx); err != nil {
			fmt.Println("retrying after:", err)
			return load(ctx)
		}
		return nil
	}
	cache, err := cacheguard.New[string, int](rdb, "price", cacheguard.WithGuard(retryOnce))
	if err != nil {
		panic(err)
	}
	defer cache.Close()

	attempts := 0
	fmt.Println(cache.Get(context.Background(), "tea", func(ctx context.Context, item string) (int, error) {
		if attempts++; attempts == 1 {
			return 0, errors.New("connection reset")
		}
		return 300, nil
	}))
	// Output:
	// retrying after: connection reset
	// 300 <nil>
}
