package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
)

// degrader gives a caller the next best thing when its load fails or is slow. Loads are
// shared, but this is decided for each caller.
type degrader[K comparable, V any] struct {
	remote   *redisTier[K, V]
	misses   *rebuilder[K, V]
	maxStale time.Duration
	soft     time.Duration
	fallback func(context.Context, K, error) (V, error)
}

func newDegrader[K comparable, V any](cfg *config, remote *redisTier[K, V], misses *rebuilder[K, V],
	fallback func(context.Context, K, error) (V, error),
) *degrader[K, V] {
	return &degrader[K, V]{remote, misses, cfg.staleIfError, cfg.softTimeout, fallback}
}

// rebuild settles the open lookups by a load, or by a stale value at the soft timeout.
func (d *degrader[K, V]) rebuild(ctx context.Context, lookups []lookup[K, V], req request[K, V]) {
	if !anyOpen(lookups) {
		return
	}
	if d.soft > 0 && d.anyStale(lookups) {
		soft, cancel := context.WithTimeout(ctx, d.soft)
		defer cancel()
		req.patience = soft.Done()
		d.misses.rebuild(ctx, lookups, req)
		d.serveStale(ctx, lookups)
		req.patience = nil
	}
	d.misses.rebuild(ctx, lookups, req)
}

// rescue settles anew the lookups whose load failed.
func (d *degrader[K, V]) rescue(ctx context.Context, lookups []lookup[K, V]) {
	if d.maxStale == 0 && d.fallback == nil {
		return
	}
	for i := range lookups {
		if l := &lookups[i]; l.state == failed && l.missed && ctx.Err() == nil && !errors.Is(l.err, ErrClosed) {
			l.state = open
		}
	}
	if d.anyStale(lookups) {
		d.serveStale(ctx, lookups)
	}
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if l.state = failed; d.fallback == nil {
			continue
		}
		if v, err := d.fallback(ctx, l.key, l.err); err == nil {
			l.answer(v, FromFallback)
		} else if errors.Is(err, l.err) {
			l.fail(err)
		} else {
			l.fail(fmt.Errorf("%w; fallback: %w", l.err, err))
		}
	}
}

func (d *degrader[K, V]) anyStale(lookups []lookup[K, V]) bool {
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if servesStale(&l.seen, d.maxStale) {
			return true
		}
	}
	return false
}

// serveStale reads the entries again, since one may have been deleted, or grown too
// old, during its load.
func (d *degrader[K, V]) serveStale(ctx context.Context, lookups []lookup[K, V]) {
	d.remote.owed.screen(lookups)
	d.remote.look(ctx, lookups, true)
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if l.route != flight.Offline {
			d.remote.serve(l, d.maxStale)
		}
	}
}
