// Package flight lets the callers of one process share loads, without handing a
// caller a result that may predate a write which was confirmed before it began.
//
// A call is the work on one key, and a flight is a goroutine's set of calls. A
// call is open until its loader starts, and anyone may join it. After that a caller
// joins only if it began before the loader did, or if its own read of Redis saw the
// call's lease, which any write would have revoked.
package flight

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cacheguard/cacheguard/internal/task"
)

// Tick orders the events of one table.
type Tick uint64

// Route is how a caller may be answered.
type Route int

const (
	// Shared answers from Redis, or from a load under a lease.
	Shared Route = iota
	// Offline answers only from a load, because Redis is away or holds an old entry.
	Offline
	// Private answers from a load that nobody else joins.
	Private
)

// Caller says which results a caller can accept.
type Caller struct {
	Since Tick   // taken before the caller first looked at any tier
	Lease string // the lease that its read saw, if any
	Route Route
}

// Call is the work on one key, with a result of type R.
type Call[R any] struct {
	Key    string
	Route  Route
	Flight *Flight
	Result R // valid once Wait has returned nil

	done chan struct{}
	// Guarded by the table's lock until done is closed.
	lease string
	asOf  Tick // when the evidence for the result began to be gathered; zero while open
}

// Answers reports whether the result of a finished call is recent enough for c.
func (call *Call[R]) Answers(c Caller) bool {
	return call.asOf > c.Since || c.Lease != "" && c.Lease == call.lease
}

// Table holds the unfinished calls of a cache.
type Table[R any] struct {
	clock atomic.Uint64

	mu    sync.Mutex
	calls map[string][]*Call[R] // for a key: an open call for each route, and the running ones
}

// NewTable returns an empty table.
func NewTable[R any]() *Table[R] { return &Table[R]{calls: map[string][]*Call[R]{}} }

// Now returns the present tick.
func (t *Table[R]) Now() Tick { return Tick(t.clock.Load()) }

// Advance returns a tick later than that of every caller that has begun.
func (t *Table[R]) Advance() Tick { return Tick(t.clock.Add(1)) }

// Keys returns the number of keys with an unfinished call.
func (t *Table[R]) Keys() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.calls)
}

// Join returns a call that can answer c. If there is none it opens one on the flight
// that board returns, or fails with board's error. The table is locked during board.
func (t *Table[R]) Join(key string, c Caller, board func() (*Flight, error)) (call *Call[R], opened bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	calls := t.calls[key]
	for _, call := range calls {
		if c.Route != Private && (call.Answers(c) || call.asOf == 0 && call.Route == c.Route) {
			return call, false, nil
		}
	}
	f, err := board()
	if err != nil {
		return nil, false, err
	}
	call = &Call[R]{Key: key, Route: c.Route, Flight: f, done: make(chan struct{})}
	if c.Route != Private {
		t.calls[key] = append(calls, call)
	}
	return call, true, nil
}

// Holder returns the running call that loads key under the lease, or nil.
func (t *Table[R]) Holder(key, lease string) *Call[R] {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, call := range t.calls[key] {
		if call.lease == lease {
			return call
		}
	}
	return nil
}

// Ahead returns a running call that must end before call may start, or nil if
// fewer than limit are running on its key.
func (t *Table[R]) Ahead(call *Call[R], limit int) (first *Call[R]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range slices.Backward(t.calls[call.Key]) {
		if other.asOf != 0 {
			first = other
			limit--
		}
	}
	if limit > 0 || call.Route == Private {
		return nil
	}
	return first
}

// Start closes a call to later callers. Its loader must not begin before this.
func (t *Table[R]) Start(call *Call[R], lease string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if call.asOf == 0 {
		call.asOf, call.lease = t.Advance(), lease
	}
}

// Finish hands the result to the call's callers. For a call that never started,
// asOf is the tick before the result's evidence was asked for.
func (t *Table[R]) Finish(call *Call[R], result R, asOf Tick) {
	t.mu.Lock()
	if call.asOf == 0 {
		call.asOf = asOf
	}
	if rest := slices.DeleteFunc(t.calls[call.Key], func(c *Call[R]) bool { return c == call }); len(rest) > 0 {
		t.calls[call.Key] = rest
	} else {
		delete(t.calls, call.Key)
	}
	t.mu.Unlock()
	call.Result = result
	close(call.done)
}

// Wake tells the flights that work on key to look at Redis again.
func (t *Table[R]) Wake(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	wake(t.calls[key])
}

// WakeAll is Wake for every key.
func (t *Table[R]) WakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, calls := range t.calls {
		wake(calls)
	}
}

func wake[R any](calls []*Call[R]) {
	for _, call := range calls {
		task.Signal(call.Flight.Wake())
	}
}
