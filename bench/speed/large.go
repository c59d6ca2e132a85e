package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

const million = 1_000_000

func warmAMillion(ctx context.Context, st *stage) ([]finding, error) {
	cache, err := st.guarded(st.config(), catalog.Load)
	if err != nil {
		return nil, err
	}
	rdb := st.raw()
	fill := func(n int, store func(context.Context) error) (rate, heap float64, err error) {
		w := st.filling(n, store)
		heap, err = peakMB(func() error {
			s, err := new(meter).round(ctx, st, w, 0, false)
			rate = s.rate
			return err
		})
		return rate, heap, err
	}
	const few = million / 10
	plain, _, errPlain := fill(few, func(ctx context.Context) error { return rawFill(ctx, rdb, few, 1) })
	_, small, errSmall := fill(few, func(ctx context.Context) error { return warm(ctx, cache, few) })
	rate, large, errLarge := fill(million, func(ctx context.Context) error { return warm(ctx, cache, million) })
	return []finding{
		{
			"rate", fmt.Sprintf("%s keys/s, %.2fx a loop of `SET`s", abbreviate(rate), rate/plain),
			"3x", rate >= 3*plain,
		},
		{
			// Ten times the collections see a higher peak of the same batches.
			"peak heap", fmt.Sprintf("%.1f MB; %.1f MB for a tenth of the keys", large, small),
			"at most twice a tenth's, plus 4 MB", large <= 2*small+4,
		},
	}, errors.Join(errPlain, errSmall, errLarge)
}

// A pileUp is what callers of a hung source cost, beyond their own goroutines.
type pileUp struct {
	waiting, refused, loads int64
	goroutines              int
	heap, heapAfter         float64 // while they wait, and after they have left
}

// hungSource calls the cost bounded if four times the callers do not raise it.
func hungSource(key func(caller int) int64) func(context.Context, *stage) ([]finding, error) {
	return func(ctx context.Context, st *stage) ([]finding, error) {
		const callers = 100_000
		// The runtime keeps the record of every goroutine on the heap, for reuse.
		var parked sync.WaitGroup
		release := make(chan struct{})
		for range 2 * callers {
			parked.Go(func() { <-release })
		}
		close(release)
		parked.Wait()

		few, errFew := pile(ctx, st, callers/4, key)
		all, errAll := pile(ctx, st, callers, key)
		const bounded = "no more than for a quarter of the callers"
		return []finding{
			{"callers", fmt.Sprintf("%d wait, %d refused, loads: %d", all.waiting, all.refused, all.loads), "at most 32 loads", all.loads <= 32},
			{what: "heap while they wait", measured: fmt.Sprintf("%.1f MB; %.1f MB for a quarter", all.heap, few.heap)},
			{
				"heap after they leave", fmt.Sprintf("%.1f MB; %.1f MB for a quarter", all.heapAfter, few.heapAfter),
				bounded, all.heapAfter <= (1+noise)*few.heapAfter+2,
			},
			{
				"the cache's goroutines", fmt.Sprintf("%d; %d for a quarter", all.goroutines, few.goroutines),
				bounded, float64(all.goroutines) <= (1+noise)*float64(few.goroutines)+32,
			},
		}, errors.Join(errFew, errAll)
	}
}

func pile(ctx context.Context, st *stage, callers int, key func(caller int) int64) (p pileUp, err error) {
	var loads, refused, returned atomic.Int64
	heap, goroutines := liveMB(), runtime.NumGoroutine()
	cache, err := contender.OpenGuarded(st.config(), func(ctx context.Context, _ int64) (catalog.Product, error) {
		loads.Add(1)
		<-ctx.Done()
		return catalog.Product{}, ctx.Err()
	})
	if err != nil {
		return p, err
	}
	patience, leave := context.WithCancel(ctx)
	defer leave()
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			if _, err := cache.Get(patience, key(caller)); errors.Is(err, cacheguard.ErrOverloaded) {
				refused.Add(1)
			}
			returned.Add(1)
		})
	}
	for last := int64(-1); last != returned.Load(); time.Sleep(time.Second) { // until the refusals have stopped
		last = returned.Load()
	}
	p.waiting, p.refused, p.loads = int64(callers)-returned.Load(), refused.Load(), loads.Load()
	p.goroutines = runtime.NumGoroutine() - goroutines - int(p.waiting)
	p.heap = liveMB() - heap
	if other := int64(callers) - p.waiting - p.refused; other > 0 {
		err = fmt.Errorf("%d callers returned without ErrOverloaded", other)
	}
	leave()
	group.Wait()
	p.heapAfter = liveMB() - heap
	return p, errors.Join(err, cache.Close())
}

func largeBloom(ctx context.Context, st *stage) ([]finding, error) {
	const rows, probes = 10 * million, 200_000
	if err := st.admin().ConfigSet(ctx, "slowlog-log-slower-than", "500").Err(); err != nil {
		return nil, err
	}
	if err := st.admin().ConfigSet(ctx, "slowlog-max-len", "100000").Err(); err != nil {
		return nil, err
	}
	var scans, passed atomic.Int64
	config := st.config(cacheguard.WithBloom(rows, 0.01, func(ctx context.Context, add func(int64) error) error {
		scans.Add(1)
		return catalog.Scan(0, rows)(ctx, add)
	}))
	load := func(_ context.Context, id int64) (catalog.Product, error) {
		if id < 0 {
			passed.Add(1)
			return catalog.Product{}, contender.ErrAbsent
		}
		return catalog.NewProduct(id), nil
	}

	var (
		findings []finding
		cache    *guarded
	)
	for _, instance := range []string{"first instance", "second instance"} {
		heap, began := liveMB(), time.Now()
		var err error
		if cache, err = st.guarded(config, load); err != nil {
			return nil, err
		}
		reads, slowest, err := readUntilBloom(ctx, cache)
		if err != nil {
			return nil, err
		}
		took, size := time.Since(began), liveMB()-heap
		findings = append(findings,
			finding{
				instance, fmt.Sprintf("ready in %.2f s; scans so far: %d", took.Seconds(), scans.Load()),
				"one scan", scans.Load() == 1,
			},
			finding{
				instance + ", reads meanwhile", fmt.Sprintf("%d, the slowest %v", reads, slowest.Round(10*time.Microsecond)),
				"none over 500 ms", slowest < 500*time.Millisecond,
			},
			finding{instance + ", heap", fmt.Sprintf("%.1f MB", size), "at most 13 MB", size <= 13})
	}

	// The second instance has only what came through Redis.
	err := each(ctx, probes, func(ctx context.Context, id int64) error {
		if _, err := cache.Get(ctx, id*(rows/probes)); err != nil {
			return fmt.Errorf("reading a row that exists: %w", err)
		}
		_, err := cache.Get(ctx, -1-id)
		return contender.ExpectAbsent(err)
	})
	rate := 100 * float64(passed.Load()) / probes
	slowest, errLog := st.slowestCommand(ctx)
	return append(findings,
		finding{"false positives", fmt.Sprintf("%.2f%% of %d absent ids", rate, probes), "at most 1.2%", rate <= 1.2},
		slowest,
	), errors.Join(err, errLog)
}

func readUntilBloom(ctx context.Context, cache *guarded) (reads int64, slowest time.Duration, err error) {
	errAwait := server.Await(ctx, "the Bloom filter", func() bool {
		var took time.Duration
		took, err = timed(func() error {
			_, err := cache.Get(ctx, reads%100)
			return err
		})
		reads, slowest = reads+1, max(slowest, took)
		return err != nil || cache.Stats().Bloom == cacheguard.BloomReady
	})
	return reads, slowest, errors.Join(err, errAwait)
}

func (st *stage) slowestCommand(ctx context.Context) (finding, error) {
	log, err := st.admin().SlowLogGet(ctx, -1).Result()
	f, slowest := finding{"slowest Redis command", "under 0.5 ms", "at most 50 ms", true}, time.Duration(0)
	for _, entry := range log {
		if entry.Duration > slowest {
			slowest = entry.Duration
			f.measured, f.met = fmt.Sprintf("%v, %s", slowest, entry.Args[0]), slowest <= 50*time.Millisecond
		}
	}
	return f, err
}

// largeTag gives each key several tags, since only the first DeleteTag of a tag has keys to invalidate.
func largeTag(ctx context.Context, st *stage) ([]finding, error) {
	const ten = 10
	few, many := []string{"few1", "few2", "few3"}, []string{"many1", "many2", "many3"}
	cache, err := st.guarded(st.config(cacheguard.WithTags(func(id int64) []string {
		if id < ten {
			return few
		}
		return many
	})), catalog.Load)
	if err != nil {
		return nil, err
	}
	// Ids 0 and ten stand for their tags.
	expect := func(want error) error {
		for _, id := range []int64{0, ten} {
			if _, err := cache.Peek(ctx, id); !errors.Is(err, want) {
				return errors.Join(fmt.Errorf("peeking at id %d did not give the error: %v", id, want), err) //nolint:errorlint // want may be nil
			}
		}
		return nil
	}
	if err := errors.Join(warm(ctx, cache, ten+million), expect(nil), cache.DeleteTag(ctx, "unused")); err != nil {
		return nil, err
	}
	var times [2][]time.Duration
	for i := range few {
		for side, tag := range []string{few[i], many[i]} {
			took, err := timed(func() error { return cache.DeleteTag(ctx, tag) })
			if err != nil {
				return nil, err
			}
			times[side] = append(times[side], took.Round(time.Microsecond))
		}
	}
	small, large := slices.Min(times[0]), slices.Min(times[1])
	return []finding{{
		"best of three tags", fmt.Sprintf("%v for a million keys, %v for ten", large, small),
		"at most twice, plus 0.1 ms", large <= 2*small+100*time.Microsecond,
	}}, expect(cacheguard.ErrNotCached)
}
