package cacheguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/limit"
	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	// coldStreak is how many claims in a row must be granted before reads are skipped.
	coldStreak = 16
	// maxRejected is how many entries a caller turns down before it replaces whatever is there.
	maxRejected = 2
	// slowLoad is how long a load may run before it is watched.
	slowLoad = 10 * time.Millisecond
)

// whenHeld is a strategy: what to do about a key whose lease another process holds.
type whenHeld int

const (
	waitForHolder whenHeld = iota
	loadToo
)

// A request is a caller's reason to rebuild.
type request[K comparable, V any] struct {
	source[K, V]
	since   flight.Tick
	purpose purpose
	// patience, if it ends, returns the lookups to the caller still open.
	patience <-chan struct{}
}

type purpose int

const (
	reading purpose = iota
	warming
	refreshing
)

// A result is how a call ended, for all its callers.
type result[V any] struct {
	kind   resultKind
	entry  store.Entry // if loaded, Left is zero unless the local tier may keep it
	at     time.Time   // when entry.Left was true
	err    error       // the failure, or the absence
	waited bool        // for another process

	// value is a loaded value. The first caller takes it and the rest decode the
	// entry; if there is no entry they share it.
	value V
	taken atomic.Bool

	holder *flight.Call[*result[V]]
}

type resultKind int

const (
	loadFailed resultKind = iota
	loaded                // by this process
	found                 // in Redis, by the claim
	redirected            // to the holder, a load in this process whose lease the claim saw
	skipped               // by a refresh or a warm-up
)

// rebuilder is the one miss path, which serves Get, GetMany, Warm and refreshes. This
// file is the callers' side: join or open a call for each key, and wait. The calls
// then go through claim.go and load.go, on a goroutine that outlives any caller.
type rebuilder[K comparable, V any] struct {
	*parts
	values *values[K, V]
	guards *guards
	rate   *rateLimit
	calls  *flight.Table[*result[V]]
	slow   task.Stragglers[*load[K, V]]

	whenHeld   whenHeld
	timeout    time.Duration
	keep       time.Duration
	lag        time.Duration
	maxFlights int64
	canSkip    bool

	flights atomic.Int64
	streak  atomic.Int64 // claims granted since the last that was not
}

func newRebuilder[K comparable, V any](p *parts, cfg *config, values *values[K, V]) *rebuilder[K, V] {
	return &rebuilder[K, V]{
		parts: p, values: values, guards: newGuards(p, cfg), rate: newRateLimit(cfg), calls: flight.NewTable[*result[V]](),
		// A load must be watched well before it times out, or Close gives up on it.
		slow:     task.Stragglers[*load[K, V]]{Delay: min(slowLoad, cfg.loadTimeout/10, cfg.redisTimeout/10), Found: (*load[K, V]).watch},
		whenHeld: cfg.whenHeld, timeout: cfg.loadTimeout, keep: cfg.keep(), lag: cfg.replicaLag,
		maxFlights: int64(cfg.maxLoads) + limit.MaxQueue,
		// These options act on what the read saw.
		canSkip: cfg.keep() == 0 && cfg.refreshAhead == 0 && cfg.burst == 0,
	}
}

// skipsRead reports whether the cache is so cold that a read would be a wasted round
// trip. A claim returns a fresh entry too, and the first one that does ends the streak.
// A hit must not be refused for want of a flight, so a long queue ends it as well.
func (r *rebuilder[K, V]) skipsRead() bool {
	return r.streak.Load() >= coldStreak && r.flights.Load() < limit.MaxQueue/10
}

// rebuild settles the open lookups. If ctx ends first they fail with its error.
func (r *rebuilder[K, V]) rebuild(ctx context.Context, lookups []lookup[K, V], req request[K, V]) {
	if req.many != nil {
		r.together(ctx, lookups, req)
		return
	}
	// Each call of a single-key loader is a load of its own, with its own timeout. The
	// first failure ends the batch, as it would with a batch loader.
	var err error
	for i := range unsettled(lookups) {
		if l := &lookups[i]; err != nil {
			l.missed = true
			l.fail(err)
		} else if r.together(ctx, lookups[i:i+1], req); l.state == failed {
			err = l.err
		}
	}
}

// together settles the open lookups with at most one load of the caller's own.
func (r *rebuilder[K, V]) together(ctx context.Context, lookups []lookup[K, V], req request[K, V]) {
	var bucket *rate.Limiter
	if req.purpose == reading {
		bucket = r.rate.bucket(ctx)
	}
	calls := make([]*flight.Call[*result[V]], len(lookups))
	trip := r.join(ctx, lookups, calls, req, bucket, 0)
	// Only now does the caller have its place in a load.
	r.stats.waiting.Add(1)
	defer r.stats.waiting.Add(-1)
	for round, impatient := 1, false; ; round++ {
		if trip != nil {
			bucket = nil // paid
			r.depart(trip)
		}
		for i := range lookups {
			if lookups[i].state == open {
				err := r.await(ctx, &lookups[i], calls[i], req, trip == nil || calls[i].Flight != &trip.Flight)
				impatient = impatient || errors.Is(err, flight.ErrImpatient)
			}
		}
		if impatient || !anyOpen(lookups) {
			return
		}
		trip = r.join(ctx, lookups, calls, req, bucket, round)
	}
}

// join finds a call for each open lookup, and returns the trip that has the new ones.
func (r *rebuilder[K, V]) join(ctx context.Context, lookups []lookup[K, V], calls []*flight.Call[*result[V]],
	req request[K, V], bucket *rate.Limiter, round int,
) (t *trip[K, V]) {
	caller, left := scopeOf(ctx), ctx.Err()
	for i := range lookups {
		l := &lookups[i]
		if l.state != open {
			continue
		}
		if left != nil {
			l.fail(left)
			continue
		}
		call, opened, err := r.calls.Join(l.ref.Key, l.caller(req.since), func() (*flight.Flight, error) {
			// To wait for another process starts no load.
			if bucket != nil && (l.seen.Lease == "" || r.whenHeld == loadToo) {
				if !bucket.AllowN(r.rate.now(), 1) {
					return nil, errRateLimited
				}
				bucket = nil
			}
			if t == nil {
				if !r.admit(caller != nil) {
					return nil, because(ErrOverloaded, limit.ErrQueueFull)
				}
				t = &trip[K, V]{request: req, ctx: r.tasks.Detach(ctx), parent: caller}
			}
			return &t.Flight, nil
		})
		if calls[i] = call; err != nil {
			r.stats.refused.Add(1)
			l.missed = true
			l.fail(err)
		} else if opened {
			j := &job[K, V]{call: call, key: l.key, oldType: l.seen.Type}
			j.Ref, j.Replace, j.Entry.Err = l.ref, l.seen.Version, l.seen.Err
			if round > maxRejected && j.Replace != "" {
				j.Replace = store.AnyVersion
			}
			t.jobs = append(t.jobs, j)
		}
	}
	return t
}

// admit counts a new flight, if there is room. A loader's flight has room of its own,
// since the queue may be full of flights that wait for that loader's slot.
func (r *rebuilder[K, V]) admit(nested bool) bool {
	if n := r.flights.Add(1); n <= r.maxFlights || nested && n <= 2*r.maxFlights {
		return true
	}
	r.flights.Add(-1)
	return false
}

// await waits for a call, and settles the lookup if its result will do.
func (r *rebuilder[K, V]) await(ctx context.Context, l *lookup[K, V], call *flight.Call[*result[V]], req request[K, V], joined bool) error {
	waiter := scopeOf(ctx).waiter(req.patience)
	err := call.Wait(ctx, waiter)
	if err == nil && !call.Answers(l.caller(req.since)) {
		return nil // the claim may have left before a write that this caller must see
	}
	if err == nil && call.Result.kind == redirected {
		call, joined = call.Result.holder, true
		err = call.Wait(ctx, waiter)
	}
	switch {
	case err == nil:
		r.take(l, call.Result, req.purpose)
		l.shared = joined || call.Result.waited
	case errors.Is(err, flight.ErrCycle):
		l.route = flight.Private
	case errors.Is(err, flight.ErrImpatient):
		l.shared = joined
	default:
		l.missed, l.shared = true, joined
		l.fail(err)
	}
	return err
}

// take leaves the lookup open if the result has nothing that it can use.
func (r *rebuilder[K, V]) take(l *lookup[K, V], res *result[V], p purpose) {
	l.missed = l.missed || res.kind != found || res.waited
	if res.kind == found || res.kind == loaded {
		l.seen, l.seenAt = res.entry, res.at
	}
	switch {
	case res.kind == found:
		r.values.settle(l, FromRedis)
	case res.kind == skipped && p != reading && res.err != nil:
		l.fail(res.err)
	case res.kind == skipped && p == refreshing:
		l.state = answered
	case res.kind == skipped:
	case res.kind == loadFailed:
		l.fail(res.err)
	case res.entry.Kind == store.Null:
		l.miss(res.err, FromLoader)
	case res.entry.Kind == store.Nothing || !res.taken.Swap(true) || !r.values.settle(l, FromLoader):
		l.answer(res.value, FromLoader)
	}
}

func (l *lookup[K, V]) caller(since flight.Tick) flight.Caller {
	return flight.Caller{Since: since, Lease: l.seen.Lease, Route: l.route}
}

func anyOpen[K comparable, V any](lookups []lookup[K, V]) bool {
	for range unsettled(lookups) {
		return true
	}
	return false
}
