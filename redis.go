package cacheguard

import (
	"context"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/store"
)

// redisTier answers lookups from the entries in Redis, by their age.
type redisTier[K comparable, V any] struct {
	*parts
	values       *values[K, V]
	logical      time.Duration // how long past its expiry a value is served without a load
	refreshAhead float64
	timed        bool // some part needs to know each entry's age
}

func newRedisTier[K comparable, V any](p *parts, cfg *config, values *values[K, V]) *redisTier[K, V] {
	return &redisTier[K, V]{p, values, cfg.logical, cfg.refreshAhead, cfg.keep() > 0 || cfg.refreshAhead > 0 || cfg.localEntries > 0}
}

func (t *redisTier[K, V]) read(ctx context.Context, lookups []lookup[K, V]) {
	t.look(ctx, lookups, t.timed)
	for i := range unsettled(lookups) {
		l := &lookups[i]
		l.missed = !t.serve(l, t.logical)
	}
}

// look shows the open lookups their entries. One that Redis fails goes on without it.
func (t *redisTier[K, V]) look(ctx context.Context, lookups []lookup[K, V], timed bool) {
	var at time.Time
	if timed {
		at = time.Now()
	}
	refOf := func(i int) store.Ref {
		if l := &lookups[i]; l.state == open && l.route != flight.Offline {
			return l.ref
		}
		return store.Ref{}
	}
	t.conn.Read(ctx, len(lookups), refOf, timed, func(i int, entry store.Entry) {
		l := &lookups[i]
		if l.seen, l.seenAt = entry, at; entry.Err != nil {
			l.route = flight.Offline
			if err := ctx.Err(); err != nil {
				l.fail(err)
			}
		}
	})
}

// serve answers from the entry that l has seen, if it expired less than maxStale ago.
func (t *redisTier[K, V]) serve(l *lookup[K, V], maxStale time.Duration) bool {
	e := &l.seen
	if e.Left > 0 {
		l.due = untilRefresh(e, t.refreshAhead) <= 0
		return t.values.settle(l, FromRedis)
	}
	l.due = servesStale(e, maxStale)
	return l.due && t.values.settle(l, FromStale)
}

// untilRefresh returns how long it is until a read of e must reload it.
func untilRefresh(e *store.Entry, ahead float64) time.Duration {
	// The successor of a capped entry would end at the same time.
	if e.Kind != store.Value || e.Capped {
		return e.Left
	}
	return e.Left - time.Duration(ahead*float64(e.TTL))
}

func servesStale(e *store.Entry, maxStale time.Duration) bool {
	return e.Kind == store.Value && -e.Left < min(maxStale, e.Keep)
}
