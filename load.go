package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/limit"
	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

var errNotLoaded = errors.New("cacheguard: a guard returned nil without calling load")

// A load is one call of the user's loader, from its place in the queue to its fill.
type load[K comparable, V any] struct {
	*rebuilder[K, V]
	scope
	ctx     context.Context // the loader's
	trip    *trip[K, V]
	jobs    []*job[K, V]
	leases  []*store.Lease
	renewal task.Repeater
	finish  sync.Once

	// A guard may call load twice, or from another goroutine, and the timeout has its own.
	mu      sync.Mutex
	phase   phase
	verdict func(error) // for the breaker
	rows    []row[V]
	err     error
	keys    map[string]bool // made for the first nested read
}

type phase int

const (
	queued phase = iota
	started
	ended
)

// load runs the loader for the jobs, and finishes their calls whatever it does: return,
// panic, exit its goroutine or overrun.
func (r *rebuilder[K, V]) load(t *trip[K, V], jobs []*job[K, V]) {
	if len(jobs) == 0 {
		return
	}
	ld := &load[K, V]{rebuilder: r, trip: t, jobs: jobs, err: errNotLoaded}
	ld.scope = scope{parent: t.parent, flight: &t.Flight, cache: r.parts, loading: ld.has}
	ld.seat.Lender, ld.seat.Spare, ld.seat.Nested = ld.flight, make(limit.Slot, 1), t.parent != nil
	ld.hold()
	ld.awaitTurn()

	ctx, cancel := context.WithTimeout(context.WithValue(t.ctx, scopeKey{}, &ld.scope), r.timeout)
	defer cancel()
	ld.ctx = ctx
	r.slow.Add(ld)
	defer r.slow.Remove(ld)

	var results []*result[V]
	err := task.ErrExited
	defer func() { ld.settle(results, ld.explain(ctx, err)) }()
	err = task.Protect(func() error {
		rows, err := ld.run(ctx)
		results = ld.pack(rows)
		return err
	})
}

// watch sees to a load that did not end at once: its leases must last, and its callers
// must not wait past the timeout or Close for a loader that ignores them.
func (ld *load[K, V]) watch() {
	ld.renew()
	context.AfterFunc(ld.ctx, func() { ld.settle(nil, ld.cutShort()) })
}

// hold gathers the jobs' leases, and holds them to the marks of recent writes.
func (ld *load[K, V]) hold() {
	for _, j := range ld.jobs {
		if j.Token != "" {
			ld.leases = append(ld.leases, &j.Lease)
		}
	}
	if ld.leases == nil {
		return
	}
	if ld.lag > 0 {
		ld.conn.HonourClear(ld.trip.ctx, ld.leases, ld.lag)
	}
	if slices.ContainsFunc(ld.leases, (*store.Lease).Marked) {
		ld.conn.Renew(ld.trip.ctx, ld.leases, store.Loading)
	}
}

// renew keeps the leases alive until the load is settled.
func (ld *load[K, V]) renew() {
	if ld.leases == nil {
		return
	}
	ld.renewal.Start(store.RenewEvery, func() {
		holder := store.Loading
		if ld.in(queued) {
			holder = store.Queued
		}
		ld.conn.Renew(ld.trip.ctx, ld.leases, holder)
	})
}

// run takes the load through the guards, in the order that the docs give.
func (ld *load[K, V]) run(ctx context.Context) ([]row[V], error) {
	breaker := ld.guards.breaker
	if ld.parent.inside(ld.parts) {
		breaker = nil // it admitted the outer load, which may be its one test of the source
	}
	verdict, err := breaker.allow()
	if err != nil {
		return nil, err
	}
	ld.mu.Lock()
	ld.verdict = verdict
	late := ld.phase == ended
	ld.mu.Unlock()
	if late {
		verdict(ErrOverloaded)
		return nil, ctx.Err()
	}
	if err := ld.guards.run(ctx, &ld.seat, ld.fetch); err != nil {
		return nil, err
	}
	ld.mu.Lock()
	defer ld.mu.Unlock()
	return ld.rows, ld.err
}

// awaitTurn keeps a key to two loads at once, however fast it is deleted. Without a
// lease nothing shows that the running load is out of date, so then it is one. The wait
// is bounded by the timeout of the load ahead, and does not use up this one's.
func (ld *load[K, V]) awaitTurn() {
	for _, j := range ld.jobs {
		most := 2
		if j.Token == "" {
			most = 1
		}
		for ahead := ld.calls.Ahead(j.call, most); ahead != nil; ahead = ld.calls.Ahead(j.call, most) {
			ld.renew()
			if ahead.Wait(ld.trip.ctx, flight.Waiter{Flight: ld.flight}) != nil {
				break
			}
		}
	}
}

// fetch is the innermost step of the guards.
func (ld *load[K, V]) fetch(ctx context.Context) error {
	if err := ctx.Err(); err != nil || !ld.start() {
		return cmp.Or(err, context.DeadlineExceeded)
	}
	keys := make([]K, len(ld.jobs))
	for i, j := range ld.jobs {
		keys[i] = j.key
	}
	ld.stats.loads.Add(1)
	ld.stats.loading.Add(1)
	defer ld.stats.loading.Add(-1)

	var rows []row[V]
	err := task.Protect(func() (err error) {
		rows, err = ld.values.fetch(ctx, ld.trip.source, keys)
		return err
	})
	// A query that is cut short can look like one with no rows.
	if err == nil && ctx.Err() != nil {
		rows, err = nil, ctx.Err()
	}
	ld.mu.Lock()
	defer ld.mu.Unlock()
	if ld.rows == nil {
		ld.rows, ld.err = rows, err
	}
	return err
}

// start closes the calls before the loader reads anything. A caller that joined later
// could have begun after a Delete that this load will never hear about.
func (ld *load[K, V]) start() bool {
	ld.mu.Lock()
	defer ld.mu.Unlock()
	if ld.phase == queued {
		ld.phase = started
		for _, j := range ld.jobs {
			ld.calls.Start(j.call, j.Token)
		}
	}
	return ld.phase == started
}

func (ld *load[K, V]) in(p phase) bool {
	ld.mu.Lock()
	defer ld.mu.Unlock()
	return ld.phase == p
}

func (ld *load[K, V]) has(key string) bool {
	ld.mu.Lock()
	defer ld.mu.Unlock()
	if ld.keys == nil {
		ld.keys = make(map[string]bool, len(ld.jobs))
		for _, j := range ld.jobs {
			ld.keys[j.Key] = true
		}
	}
	return ld.phase != ended && ld.keys[key]
}

func (ld *load[K, V]) pack(rows []row[V]) []*result[V] {
	results := make([]*result[V], len(rows))
	for i, row := range rows {
		res := &result[V]{kind: loaded, err: row.absent}
		var err error
		if res.entry.Body, res.value, err = ld.values.pack(ld.jobs[i].key, row, ld.jobs[i].oldType); err != nil {
			ld.log.Once("a loaded value is returned but not cached", "key", ld.jobs[i].Key, "error", err)
		}
		results[i] = res
	}
	return results
}

// explain returns the error that the load's callers get.
func (ld *load[K, V]) explain(ctx context.Context, err error) error {
	panicked, isPanic := errors.AsType[*task.PanicError](err)
	switch {
	case ctx.Err() != nil:
		return ld.cutShort()
	case isPanic:
		ld.log.Once("a load panicked", "error", err, "stack", string(panicked.Stack))
		return fmt.Errorf("cacheguard: load: %w", err)
	case errors.Is(err, task.ErrExited):
		return fmt.Errorf("cacheguard: load: %w", err)
	case ld.values.absence.reportedBy(err):
		return errors.New("cacheguard: a guard failed: " + err.Error()) // only the source says "absent"
	}
	return err
}

func (ld *load[K, V]) cutShort() error {
	switch {
	case ld.trip.ctx.Err() != nil:
		return ErrClosed
	case ld.in(queued):
		return fmt.Errorf("%w: no load slot came free in %v", ErrOverloaded, ld.timeout)
	}
	return fmt.Errorf("cacheguard: the load took more than %v: %w", ld.timeout, context.DeadlineExceeded)
}

// settle ends the leases and then the calls, so that a caller's next read finds the
// entry stored, or the key free.
func (ld *load[K, V]) settle(results []*result[V], err error) {
	ld.finish.Do(func() {
		ld.mu.Lock()
		ld.phase = ended
		verdict := ld.verdict
		ld.mu.Unlock()
		ld.renewal.Stop()
		if verdict != nil {
			verdict(err)
		}
		if err != nil {
			ld.stats.countFailure(err)
			results = make([]*result[V], len(ld.jobs))
			for i := range results {
				results[i] = &result[V]{kind: loadFailed, err: err}
			}
		}
		ld.fill(results)
		for i, j := range ld.jobs {
			ld.calls.Finish(j.call, results[i], ld.calls.Advance())
		}
	})
}

// fill stores the results, releases the leases of the rest, and notes in each result
// how long it stays fresh.
func (ld *load[K, V]) fill(results []*result[V]) {
	fills := make([]store.Fill, 0, len(ld.leases))
	owners := make([]*result[V], 0, 1)
	at := time.Now()
	for i, j := range ld.jobs {
		res := results[i]
		res.at, res.entry.Err = at, j.Entry.Err
		if errors.Is(j.Entry.Err, store.ErrUnavailable) {
			res.entry.Left = res.entry.TTL // the local tier goes on filling while Redis is away
		}
		f := store.Fill{Lease: &j.Lease, Drop: res.kind == loaded}
		if res.entry.TTL > 0 {
			f.Body = res.entry.Body
		}
		if res.entry.Kind == store.Value {
			f.Keep = ld.keep
		}
		// A load under another's lease has no right to release it.
		if j.Token != "" && (j.Outcome == store.Granted || f.Body.Kind != store.Nothing) {
			fills, owners = append(fills, f), append(owners, res)
		}
	}
	ld.conn.Fill(context.Background(), fills)
	for i, res := range owners {
		res.entry.Left, res.entry.Err = fills[i].Left, fills[i].Err
	}
}
