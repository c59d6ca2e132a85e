package cachetest_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/cachetest"
)

func ExampleNew() {
	t := new(fakeT) // in a test, its *testing.T
	defer t.end()

	cache := cachetest.New[int, string](t, cacheguard.WithTTL(time.Hour))
	read := func() {
		entry, err := cache.GetEntry(context.Background(), 7, productName)
		fmt.Println(entry.Value, "from", entry.Source, err)
	}

	read()
	read()
	cachetest.RedisOf(cache).Advance(time.Hour)
	read()
	// Output:
	// product 7 from loader <nil>
	// product 7 from redis <nil>
	// product 7 from loader <nil>
}

func ExampleRedis_Down() {
	t := new(fakeT) // in a test, its *testing.T
	defer t.end()

	cache := cachetest.New[int, string](t)
	redis := cachetest.RedisOf(cache)
	read := func() {
		entry, err := cache.GetEntry(context.Background(), 7, productName)
		fmt.Println(entry.Source, err)
	}

	read()
	redis.Down()
	read()
	redis.Up()
	read()
	// Output:
	// loader <nil>
	// loader <nil>
	// redis <nil>
}

func ExampleRedis_New() {
	t := new(fakeT) // in a test, its *testing.T
	defer t.end()
	ctx := context.Background()

	redis := cachetest.NewRedis(t)
	web := redis.New[int, string]("product")
	admin := redis.New[int, string]("product")

	fmt.Println(admin.Set(ctx, 7, "teapot"))
	fmt.Println(web.Peek(ctx, 7))
	// Output:
	// <nil>
	// teapot <nil>
}

func productName(_ context.Context, id int) (string, error) { return fmt.Sprint("product ", id), nil }

// fakeT stands in for a *testing.T, which an example does not have.
type fakeT struct{ cleanups []func() }

func (t *fakeT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }
func (*fakeT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (*fakeT) Helper()                           {}
func (*fakeT) Output() io.Writer                 { return io.Discard }

func (t *fakeT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
