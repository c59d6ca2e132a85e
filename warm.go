package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	warmBatch   = 500
	warmWorkers = 4

	// KeepWarm scans at most this often, and at least this often.
	shortestScanGap = time.Second
	longestScanGap  = time.Minute
)

var errNoScan = errors.New("cacheguard: the scan is nil; use Keys for a fixed list")

// Keys returns a scan of a fixed list.
func Keys[K comparable](keys ...K) Scan[K] {
	return func(_ context.Context, add func(K) error) error {
		for _, key := range keys {
			if err := add(key); err != nil {
				return err
			}
		}
		return nil
	}
}

// Warm loads the scan's keys that are missing or expired, 500 at a time, in constant
// memory and within the background share of the load slots. It stops at the first error
// of the scan, a key, the loader or Redis, and keeps what was loaded.
func (c *Client[K, V]) Warm(ctx context.Context, scan Scan[K], load BatchLoader[K, V]) error {
	src, err := c.source(nil, load)
	if err != nil || scan == nil {
		return cmp.Or(err, errNoScan)
	}
	return c.warmer.pass(ctx, scan, src, &horizon{})
}

// KeepWarm keeps the scan's keys fresh, with one reload of each in the fleet however
// many instances run it. It scans again before the first of them would expire, at least
// once a minute and at most once a second. A failed scan or load is logged and tried
// again with a back-off. It returns ctx's error when that ends, or [ErrClosed].
func (c *Client[K, V]) KeepWarm(ctx context.Context, scan Scan[K], load BatchLoader[K, V]) error {
	src, err := c.source(nil, load)
	if err != nil || scan == nil {
		return cmp.Or(err, errNoScan)
	}
	var slowest time.Duration
	for failures := 0; ; {
		began, h := time.Now(), &horizon{ahead: true, lead: 2*slowest + 100*time.Millisecond}
		err := c.warmer.pass(ctx, scan, src, h)
		slowest = max(time.Since(began), slowest-slowest/16)
		gap := longestScanGap
		if !h.next.IsZero() {
			gap = min(gap, h.next.Sub(began)-max(2*slowest-h.lead, 0))
		}
		if failures++; err == nil {
			failures = 0
		} else if ctx.Err() == nil && !c.closed.Load() {
			c.log.Once("KeepWarm failed, and will try again", "error", err)
			gap = min(gap, task.Backoff(failures, shortestScanGap, longestScanGap))
		}
		task.Pause(ctx, time.Until(began.Add(max(gap, shortestScanGap))), c.tasks.Context().Done())
		if c.closed.Load() {
			return ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// A horizon decides which entries a pass reloads, and notes when the next is needed.
type horizon struct {
	ahead bool          // reload what would expire before the next pass
	lead  time.Duration // how long a pass may take to get to a key and reload it

	mu   sync.Mutex
	next time.Time
}

// margin is how long before its expiry an entry's reload should begin.
func (h *horizon) margin(ttl time.Duration) time.Duration { return min(max(ttl/10, h.lead), ttl/2) }

// due takes in all that falls due before the next pass could, so that jittered expiries
// need few scans. It spares the first quarter of a TTL: another instance just loaded that.
func (h *horizon) due(e *store.Entry) bool {
	if !h.ahead {
		return e.Left <= 0
	}
	gap := min(max(e.TTL/10, shortestScanGap), longestScanGap)
	return e.Left <= min(h.margin(e.TTL)+gap, e.TTL-e.TTL/4)
}

func (h *horizon) note(e *store.Entry, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if next := at.Add(e.Left - h.margin(e.TTL)); e.TTL > 0 && (h.next.IsZero() || next.Before(h.next)) {
		h.next = next
	}
}

// warmer sends scanned keys down the miss path.
type warmer[K comparable, V any] struct {
	*parts
	pool    background
	keys    *keyspace[K]
	remote  *redisTier[K, V]
	misses  *rebuilder[K, V]
	batches *batchPool[K, V]
}

func (w *warmer[K, V]) pass(ctx context.Context, scan Scan[K], src source[K, V], h *horizon) error {
	if scopeOf(ctx).bypasses() {
		ctx = unscoped(ctx)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(w.tasks.Context(), func() { stop(ErrClosed) })()

	var workers errgroup.Group
	workers.SetLimit(min(warmWorkers, w.pool.size))
	var mu sync.Mutex // a scan may call add from several goroutines
	var keys []K
	var failure error
	var once sync.Once
	flush := func() {
		batch := w.batches.get(keys)
		keys = keys[:0]
		workers.Go(func() error {
			defer w.batches.put(batch)
			err := task.Protect(func() error { return w.warm(ctx, batch.lookups, src, h) })
			if err != nil {
				once.Do(func() { failure = err })
			}
			// One bad key must not keep KeepWarm from all that follow it.
			if err != nil && !h.ahead {
				stop(err)
			}
			return nil
		})
	}
	err := task.Isolate(func() error {
		return scan(ctx, func(key K) error {
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if keys = append(keys, key); len(keys) == warmBatch {
				flush()
			}
			return nil
		})
	})
	mu.Lock()
	defer mu.Unlock()
	flush()
	_ = workers.Wait()
	return cmp.Or(context.Cause(ctx), err, failure)
}

func (w *warmer[K, V]) warm(ctx context.Context, lookups []lookup[K, V], src source[K, V], h *horizon) error {
	if err := w.pool.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.pool.Release(1)
	req := request[K, V]{source: src, since: w.misses.calls.Now(), purpose: warming}
	w.keys.validate(lookups)
	w.keys.refuseOwn(lookups, scopeOf(ctx), w.parts)
	w.keys.locate(ctx, lookups)
	w.remote.look(ctx, lookups, true)
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if l.seen.Err != nil {
			l.fail(l.seen.Err)
		} else if !h.due(&l.seen) {
			w.remote.values.settle(l, FromRedis)
		}
	}
	w.misses.rebuild(ctx, lookups, req)

	var first error
	for i := range lookups {
		l := &lookups[i]
		err := l.seen.Err
		if l.state == failed {
			err = l.err
		}
		if err == nil {
			h.note(&l.seen, l.seenAt)
		} else if first == nil {
			first = fmt.Errorf("cacheguard: warming: %w", err)
		}
	}
	return first
}
