package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	defaultBloomRebuild = time.Hour
	filterPoll          = time.Second
	buildPoll           = 100 * time.Millisecond
	// A filter that keeps getting lost or failing must not keep the source scanning.
	repairEvery = 10 * time.Second
	repairBurst = 5
)

// RebuildBloom builds the Bloom filter from a new scan, after any build that is under
// way in the fleet, and returns when this instance uses it. The old filter serves
// until then, and stays if the scan fails.
func (c *Client[K, V]) RebuildBloom(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if c.filter == nil {
		return errors.New("cacheguard: RebuildBloom: the cache has no filter; use WithBloom")
	}
	defer c.filter.start.Do(c.filter.begin)
	if err := c.filter.rebuild(ctx); err != nil {
		return fmt.Errorf("cacheguard: rebuilding the Bloom filter: %w", err)
	}
	return nil
}

// filterKeeper sees to it that the fleet has a good filter, and this instance a copy.
type filterKeeper struct {
	*parts
	shared   *store.Filter
	scan     Scan[string]
	capacity uint
	rate     float64
	every    time.Duration

	local atomic.Pointer[filterCopy]
	wake  chan struct{}

	busy    *semaphore.Weighted // held to build or copy; guards the fields below
	last    store.FilterState
	repairs *rate.Limiter
	rested  time.Time // when the source has had a pause after the last scan
	failing bool
}

func newFilterKeeper(p *parts, cfg *config, shared *store.Filter, scan Scan[string]) *filterKeeper {
	return &filterKeeper{
		parts: p, shared: shared, scan: scan, capacity: cfg.bloomCapacity, rate: cfg.bloomRate, every: cmp.Or(cfg.bloomRebuild, defaultBloomRebuild),
		wake: make(chan struct{}, 1), busy: semaphore.NewWeighted(1), repairs: rate.NewLimiter(rate.Every(repairEvery), repairBurst),
	}
}

func (k *filterKeeper) keep() {
	ctx := k.tasks.Context()
	for {
		pause := min(filterPoll, k.every)
		switch err := k.tend(ctx); {
		case errors.Is(err, store.ErrBuilding), errors.Is(err, store.ErrFilterChanged):
			pause = buildPoll
		case err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrUnavailable):
			k.log.Once("the Bloom filter could not be built or copied; without one, every key is let through", "error", err)
		}
		if !task.Pause(ctx, pause, k.wake) {
			return
		}
	}
}

// tend copies a new generation, and builds one if there is none, or it is overfull or due.
func (k *filterKeeper) tend(ctx context.Context) error {
	if err := k.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer k.busy.Release(1)
	state, err := k.shared.State(ctx)
	if err != nil {
		return err
	}
	if state.Precedes(k.last) { // after a failover or a restore, so it may lack rows
		k.local.Store(nil)
		if err := k.shared.Drop(ctx); err != nil {
			return err
		}
		state, k.last = store.FilterState{}, store.FilterState{}
	}
	k.last = cmp.Or(state, k.last) // a dropped filter can come back too
	if err := k.copy(ctx, state); err != nil {
		return err
	}
	broken := state.Generation == "" || k.overfull(state)
	if !broken && state.Age < k.every {
		return nil
	}
	if !broken && !k.failing {
		return k.build(ctx, state)
	}
	if time.Now().Before(k.rested) || k.repairs.Tokens() < 1 {
		return nil
	}
	if err = k.build(ctx, state); !errors.Is(err, store.ErrBuilding) {
		k.repairs.Allow()
	}
	return err
}

func (k *filterKeeper) copy(ctx context.Context, state store.FilterState) error {
	if state.Generation == "" {
		k.local.Store(nil)
		return nil
	}
	if local := k.local.Load(); local != nil && local.Generation == state.Generation {
		return nil
	}
	bits, err := k.shared.Copy(ctx, state)
	if errors.Is(err, store.ErrFilterDamaged) {
		k.local.Store(nil)
		return errors.Join(err, k.shared.Drop(ctx))
	}
	if err == nil {
		k.adopt(state, bits)
	}
	return err
}

func (k *filterKeeper) adopt(state store.FilterState, bits *bloom.BloomFilter) {
	if old := k.local.Swap(&filterCopy{FilterState: state, geometry: state.String(), bits: bits}); old == nil {
		k.log.Info("the Bloom filter is in use", "keys", state.Keys, "bytes", state.Bits/8)
	}
}

// overfull reports whether the filter lets through twice what was asked for, and a new
// one could do better.
func (k *filterKeeper) overfull(state store.FilterState) bool {
	leak := math.Pow(float64(state.Set)/float64(state.Bits), float64(state.Hashes))
	return leak > min(2*k.rate, (1+k.rate)/2) && state.Bits < store.MaxFilterBits
}

func filterBits(keys uint, rate float64) float64 {
	return math.Ceil(-float64(keys) * math.Log(rate) / (math.Ln2 * math.Ln2))
}

// geometry sizes a filter for the capacity, or with room to spare for a source that has outgrown it.
func (k *filterKeeper) geometry(scanned uint) store.Geometry {
	keys := max(k.capacity, 256) // in a smaller filter, chance alone can double the rate
	if scanned > keys {
		keys = scanned + scanned/2
	}
	bits := min(math.Ceil(filterBits(keys, k.rate)/64)*64, store.MaxFilterBits)
	hashes := min(max(math.Round(math.Ln2*bits/float64(keys)), 1), store.MaxFilterHashes)
	return store.Geometry{Bits: uint(bits), Hashes: uint(hashes)}
}

func (k *filterKeeper) rebuild(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(k.tasks.Context(), func() { stop(ErrClosed) })()
	if k.busy.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer k.busy.Release(1)
	for lost := 0; ; {
		state, err := k.shared.State(ctx)
		if err == nil {
			err = k.build(ctx, state)
		}
		if errors.Is(err, store.ErrFilterChanged) && lost < repairBurst {
			lost++
		} else if !errors.Is(err, store.ErrBuilding) {
			return err
		}
		if !task.Pause(ctx, buildPoll, nil) {
			return context.Cause(ctx)
		}
	}
}

// build replaces the filter that old describes, unless another instance is doing so.
func (k *filterKeeper) build(ctx context.Context, old store.FilterState) error {
	// A scan that hangs would hold the fleet's one build for good.
	ctx, cancel := context.WithTimeout(ctx, max(k.every, defaultBloomRebuild))
	defer cancel()
	geometry := k.geometry(old.Keys)
	build, err := k.shared.Build(ctx, geometry, old.Generation)
	if err != nil {
		return err
	}
	defer build.End()

	began := time.Now()
	bits, keys, err := k.fill(ctx, geometry)
	k.rested, k.failing = time.Now().Add(time.Since(began)), true
	if err != nil {
		return fmt.Errorf("scan: %w", err)
	}
	// It expires, so that a cache which stops using a filter stops paying for one.
	if err := build.Commit(ctx, bits, keys, 2*k.every+defaultBloomRebuild); err != nil {
		return err
	}
	k.failing = false
	k.adopt(store.FilterState{Geometry: geometry, Generation: build.Generation(), Keys: keys}, bits)
	return nil
}

// fill runs the scan. One that was told to stop is not believed to have finished.
func (k *filterKeeper) fill(ctx context.Context, geometry store.Geometry) (bits *bloom.BloomFilter, keys uint, err error) {
	bits = bloom.New(geometry.Bits, geometry.Hashes)
	scanning, stop := context.WithCancel(ctx)
	var mu sync.Mutex // a scan may call add from several goroutines, or late
	err = task.Isolate(func() error {
		return k.scan(scanning, func(key string) error {
			mu.Lock()
			defer mu.Unlock()
			if err := scanning.Err(); err != nil {
				return err
			}
			bits.AddString(key)
			keys++
			return nil
		})
	})
	stop()
	mu.Lock()
	defer mu.Unlock()
	return bits, keys, cmp.Or(context.Cause(ctx), err)
}
