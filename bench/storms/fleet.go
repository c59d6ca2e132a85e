package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

const (
	instances   = 8
	callersEach = 100
	callers     = instances * callersEach
)

type (
	cache   = contender.Cache[int64, catalog.Product]
	guarded = contender.Guarded[int64, catalog.Product]
)

// fleet is several instances of one contender between one Redis and one database.
type fleet struct {
	name   contender.Name
	caches []cache
	redis  *server.Server
	db     database
}

// newFleet returns instances whose connections are already open.
func newFleet(ctx context.Context, name contender.Name, config contender.Config) (*fleet, error) {
	redis, err := server.Start(ctx)
	if err != nil {
		return nil, err
	}
	f := &fleet{name: name, redis: redis, caches: make([]cache, instances)}
	config.Addrs = []string{redis.Addr}
	source := contender.Source[int64, catalog.Product]{Load: f.db.load, Key: catalog.Key}
	for i := 0; i < instances && err == nil; i++ {
		f.caches[i], err = contender.Open(name, config, source)
	}
	if err == nil {
		// The last rows, so that the first are still cold.
		err = f.sweep(ctx, catalog.Rows-callers, callers).firstError()
	}
	if err != nil {
		redis.Stop()
		return nil, err
	}
	return f, nil
}

// read is what one caller saw.
type read struct {
	began, ended time.Time
	version      int64
	err          error
}

func (r read) took() time.Duration { return r.ended.Sub(r.began) }

func get(ctx context.Context, c cache, id int64) read {
	began := time.Now()
	product, err := c.Get(ctx, id)
	if err == nil && !product.Is(id) {
		err = fmt.Errorf("asked for row %d, got %+v", id, product)
	}
	return read{began, time.Now(), product.Version, err}
}

// together releases all the callers at once and collects their reads.
func (f *fleet) together(caller func(n int, c cache) reads) reads {
	var ready, done sync.WaitGroup
	ready.Add(callers)
	seen := make([]reads, callers)
	for n := range callers {
		done.Go(func() {
			ready.Done()
			ready.Wait()
			seen[n] = caller(n, f.caches[n%instances])
		})
	}
	done.Wait()
	return slices.Concat(seen...)
}

// sweep reads count ids, each once in the whole fleet.
func (f *fleet) sweep(ctx context.Context, first, count int64) reads {
	return f.together(func(n int, c cache) (seen reads) {
		for i := int64(n); i < count; i += callers {
			seen = append(seen, get(ctx, c, first+i))
		}
		return seen
	})
}

// traffic is callers that read random rows in a loop.
type traffic struct {
	rows     int64
	pause    time.Duration // between one caller's reads; without it the storm would measure a busy processor
	deadline time.Duration // of each read
	latency  time.Duration // of the database
	lasts    time.Duration // after the event
}

// during caches the rows, starts the traffic and then the event. It returns the
// reads that ended after the event, the ones that it caught in flight included.
func (f *fleet) during(ctx context.Context, t traffic, event func() error) (reads, error) {
	if err := f.sweep(ctx, 0, t.rows).firstError(); err != nil {
		return nil, err
	}
	var stop atomic.Bool
	finished := make(chan reads)
	go func() {
		finished <- f.together(func(n int, c cache) (seen reads) {
			random := rand.New(rand.NewPCG(1, uint64(n)))
			time.Sleep(t.pause * time.Duration(n) / callers)
			for !stop.Load() {
				ctx, cancel := context.WithTimeout(ctx, t.deadline)
				seen = append(seen, get(ctx, c, random.Int64N(t.rows)))
				cancel()
				time.Sleep(t.pause)
			}
			return seen
		})
	}()
	time.Sleep(300 * time.Millisecond)
	f.db.reset(t.latency)
	err := event()
	struck := time.Now()
	time.Sleep(t.lasts)
	stop.Store(true)
	return (<-finished).where(func(r read) bool { return r.ended.After(struck) }), err
}

type reads []read

func (rs reads) where(keep func(read) bool) reads {
	return slices.DeleteFunc(slices.Clone(rs), func(r read) bool { return !keep(r) })
}

func (rs reads) failed() reads { return rs.where(func(r read) bool { return r.err != nil }) }

func (rs reads) firstError() error {
	if failed := rs.failed(); len(failed) > 0 {
		return fmt.Errorf("%d of %d reads failed: %w", len(failed), len(rs), failed[0].err)
	}
	return nil
}

func (rs reads) p99(of func(read) time.Duration) time.Duration {
	times := make([]time.Duration, len(rs))
	for i, r := range rs {
		times[i] = of(r)
	}
	return percentile(times, 99)
}

func percentile(times []time.Duration, p int) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)*p/100]
}

// share rounds down, so that 100% means all.
func share(part, whole int) string { return fmt.Sprintf("%g%%", float64(part*1000/whole)/10) }

func millis(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
}
