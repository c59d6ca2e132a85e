package cacheguard

import (
	"context"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	// A waiter is woken by a message. It polls for a holder that died, or a message that was lost.
	firstPoll = 100 * time.Millisecond
	lastPoll  = 500 * time.Millisecond
	// maxLeases is how many leases a waiter sees end without a value before it loads for itself.
	maxLeases = 2
)

// A trip is the calls that one caller opened, on their way to a result.
type trip[K comparable, V any] struct {
	flight.Flight
	request[K, V]
	ctx    context.Context // the caller's values, until Close
	parent *scope
	jobs   []*job[K, V]
}

// A job is the work on one key.
type job[K comparable, V any] struct {
	store.Claim // without a Token, its load is not stored
	call        *flight.Call[*result[V]]
	key         K
	oldType     string // of the entry that it replaces

	awaited string // the last lease that it waited for
	leases  int    // how many there have been
}

// listen returns the bus that wakes waiters and keeps the local tier up to date.
func listen(conn *store.Conn, wake func(key string), wakeAll func(), local *localChanges) *store.Bus {
	if local == nil {
		return store.NewBus(conn, store.Listener{Wake: wake, Gap: wakeAll})
	}
	bus := store.NewBus(conn, store.Listener{Wake: wake, Change: local.invalidate, Gap: func() {
		local.invalidate(conn.All())
		wakeAll()
	}})
	// Subscribing empties the tier, so let that happen before anything is in it.
	bus.Await()
	return bus
}

func (r *rebuilder[K, V]) depart(t *trip[K, V]) {
	if !r.tasks.Go(func() { r.fly(t) }) {
		r.flights.Add(-1)
		r.abandon(t.jobs)
	}
}

// fly claims the trip's keys until each is found, or is this process's to load.
func (r *rebuilder[K, V]) fly(t *trip[K, V]) {
	defer r.flights.Add(-1)
	began := time.Now()
	for jobs, round := t.jobs, 1; ; round++ {
		mine, held := r.claim(t, jobs, time.Since(began) > r.timeout)
		if len(held) == 0 {
			r.load(t, mine)
			return
		}
		// Two trips that each hold a key of the other's must not wait before they load.
		if len(mine) > 0 && !r.tasks.Go(func() { r.load(t, mine) }) {
			r.load(t, mine) // closed: it only gives up the leases
		}
		r.bus.Open()
		if jobs = held; !task.Pause(t.ctx, task.Backoff(round, firstPoll, lastPoll), t.Wake()) {
			r.abandon(held)
			return
		}
	}
}

// claim finishes the jobs that need no load, and sorts the rest into those to load now
// and those to ask about again.
func (r *rebuilder[K, V]) claim(t *trip[K, V], jobs []*job[K, V], overdue bool) (mine, held []*job[K, V]) {
	claims := make([]*store.Claim, 0, len(jobs))
	for _, j := range jobs {
		if j.call.Route == flight.Shared {
			claims = append(claims, &j.Claim)
		}
	}
	asOf, at := r.calls.Advance(), time.Now()
	r.conn.Claim(t.ctx, claims, store.Lifetime(r.values.ttl, r.keep))

	mine = jobs[:0]
	for _, j := range jobs {
		r.countStreak(t, j)
		var res *result[V]
		switch j.Outcome {
		case store.Found:
			res = &result[V]{kind: found, entry: j.Entry, at: at, waited: j.leases > 0}
		case store.Failed:
			if t.purpose != reading && j.Entry.Err != nil { // there is no point in loading what cannot be stored
				res = &result[V]{kind: skipped, err: j.Entry.Err}
			}
		case store.Held:
			if holder := r.calls.Holder(j.Key, j.Token); holder != nil {
				res = &result[V]{kind: redirected, holder: holder}
			} else if t.purpose == refreshing {
				res = &result[V]{kind: skipped}
			} else if r.waits(t, j, overdue) {
				held = append(held, j)
				continue
			}
		case store.Granted:
		}
		if res != nil {
			r.calls.Finish(j.call, res, asOf)
		} else {
			mine = append(mine, j)
		}
	}
	return mine, held
}

// waits decides about a lease that no load in this process holds. A job that does not
// wait loads under that same lease, and so is fenced like its holder.
func (r *rebuilder[K, V]) waits(t *trip[K, V], j *job[K, V], overdue bool) bool {
	again := j.Token == j.awaited
	j.awaited = j.Token
	if r.conn.Minted(j.Token) {
		// Either its load ended a moment ago, or a lost reply left it without one.
		if again {
			j.Outcome = store.Granted
		} else {
			task.Signal(t.Wake())
		}
		return !again
	}
	if !again {
		j.leases++
	}
	// The holder may be queued behind loaders that wait for this process, as ours do for it.
	stuck := j.Holder == store.Queued && t.Needed()
	if r.whenHeld == waitForHolder && j.leases <= maxLeases && !overdue && !stuck {
		return true
	}
	if j.Holder == store.Setting {
		j.Token = "" // the value that is being set must not lose to this load
	}
	return false
}

func (r *rebuilder[K, V]) countStreak(t *trip[K, V], j *job[K, V]) {
	switch streak := r.streak.Load(); {
	case j.Outcome != store.Granted:
		if streak != 0 {
			r.streak.Store(0)
		}
	case r.canSkip && t.purpose == reading && j.Replace == "" && streak < coldStreak:
		r.streak.Add(1)
	}
}

func (r *rebuilder[K, V]) abandon(jobs []*job[K, V]) {
	for _, j := range jobs {
		r.calls.Finish(j.call, &result[V]{err: ErrClosed}, r.calls.Advance())
	}
}
