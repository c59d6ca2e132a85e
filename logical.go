package cacheguard

import (
	"context"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/semaphore"

	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	firstRefreshRetry = 250 * time.Millisecond
	lastRefreshRetry  = 10 * time.Second
	maxRefreshStates  = 10_000
)

// background is the share of the load slots that refreshes and warming may use.
type background struct {
	*semaphore.Weighted
	size int
}

func newBackground(cfg *config) background {
	size := max(cfg.maxLoads/3, 1)
	return background{semaphore.NewWeighted(int64(size)), size}
}

// refresher reloads, behind their callers' backs, entries that are expired or about to be.
type refresher[K comparable, V any] struct {
	*parts
	pool   background
	misses *rebuilder[K, V]
	now    func() time.Time
	states *otter.Cache[string, refreshState]
}

// refreshState is kept for a key while it is being refreshed, and after that has failed.
type refreshState struct {
	running  bool
	failures int
	retryAt  time.Time
}

func newRefresher[K comparable, V any](p *parts, cfg *config, pool background, misses *rebuilder[K, V]) *refresher[K, V] {
	if cfg.logical == 0 && cfg.refreshAhead == 0 {
		return nil
	}
	return &refresher[K, V]{p, pool, misses, cfg.now(), otter.Must(&otter.Options[string, refreshState]{MaximumSize: maxRefreshStates})}
}

// start refreshes the lookups that are due, unless somebody holds their lease. It takes
// its place in the pool before any lease, so a full pool leaves nothing behind, and a
// later read tries again.
func (r *refresher[K, V]) start(ctx context.Context, lookups []lookup[K, V], src source[K, V]) {
	if r == nil {
		return
	}
	var due []lookup[K, V]
	for i := range lookups {
		if l := &lookups[i]; l.due && l.state == answered && l.seen.Lease == "" && r.begin(l.ref.Key) {
			due = append(due, lookup[K, V]{key: l.key, ref: l.ref, seen: l.seen})
		}
	}
	if due != nil {
		r.launch(ctx, due, src)
	}
}

func (r *refresher[K, V]) launch(ctx context.Context, due []lookup[K, V], src source[K, V]) {
	if !r.pool.TryAcquire(1) {
		r.end(due)
		return
	}
	ctx = r.tasks.Detach(unscoped(ctx))
	r.tasks.Go(func() {
		defer r.pool.Release(1)
		r.misses.rebuild(ctx, due, request[K, V]{source: src, since: r.misses.calls.Now(), purpose: refreshing})
		r.end(due)
	})
}

func (r *refresher[K, V]) begin(key string) (begun bool) {
	r.states.Compute(key, func(state refreshState, _ bool) (refreshState, otter.ComputeOp) {
		if state.running || r.now().Before(state.retryAt) {
			return state, otter.CancelOp
		}
		state.running, begun = true, true
		return state, otter.WriteOp
	})
	return begun
}

func (r *refresher[K, V]) end(due []lookup[K, V]) {
	for i := range due {
		l := &due[i]
		state, _ := r.states.GetIfPresent(l.ref.Key)
		switch state.running = false; l.state {
		case open: // never tried
			r.states.Set(l.ref.Key, state)
		case failed:
			state.failures++
			state.retryAt = r.now().Add(task.Backoff(state.failures, firstRefreshRetry, lastRefreshRetry))
			r.states.Set(l.ref.Key, state)
			if r.tasks.Context().Err() == nil {
				r.log.Once("a background refresh failed; the old value is served meanwhile", "key", l.ref.Key, "error", l.err)
			}
		default:
			if l.Source == FromLoader {
				r.stats.refreshes.Add(1)
			}
			r.states.Invalidate(l.ref.Key)
		}
	}
}
