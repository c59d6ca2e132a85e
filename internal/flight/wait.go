package flight

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cacheguard/cacheguard/internal/limit"
)

// ErrCycle means that a call is itself waiting, perhaps through others, for the
// flight that would wait for it.
var ErrCycle = errors.New("the loads wait for each other")

// ErrImpatient means that the waiter's patience ended first.
var ErrImpatient = errors.New("the waiter's patience ended")

// Flight is a goroutine's work on a set of calls.
type Flight struct {
	needed atomic.Bool

	mu     sync.Mutex
	awaits []*Flight

	// Made at first use, which most flights never come to.
	open  sync.Once
	wake  chan struct{}
	loans chan limit.Slot
}

func (f *Flight) makeChannels() { f.wake, f.loans = make(chan struct{}, 1), make(chan limit.Slot) }

// Wake is signalled when one of the flight's keys changes in Redis.
func (f *Flight) Wake() chan struct{} {
	f.open.Do(f.makeChannels)
	return f.wake
}

// Loans carries the spares of the loaders that wait for the flight.
func (f *Flight) Loans() chan limit.Slot {
	f.open.Do(f.makeChannels)
	return f.loans
}

// Needed reports whether a loader has waited for the flight.
func (f *Flight) Needed() bool { return f.needed.Load() }

// Waiter is who waits for a call. Every field may be nil.
type Waiter struct {
	Patience <-chan struct{} // ends the wait with [ErrImpatient]
	Flight   *Flight         // that the waiter is part of
	Spare    limit.Slot      // a loader's, which the call may borrow in place of a slot
}

// Wait waits for the call to finish.
func (call *Call[R]) Wait(ctx context.Context, w Waiter) error {
	select {
	case <-call.done:
		return nil // even to a waiter whose time is up
	default:
	}
	waiter, spare := w.Flight, w.Spare
	if waiter != nil {
		// The edge comes before the search, so of two flights that close a cycle at
		// the same moment at least one sees it.
		defer waiter.await(call.Flight)()
		if call.Flight.reaches(waiter, map[*Flight]bool{}) {
			return ErrCycle
		}
	}
	if spare != nil {
		call.Flight.needed.Store(true)
	}
	var loans chan limit.Slot // set while we hold the spare
	defer func() {
		if loans != nil {
			spare.Release()
		}
	}()
	for take := spare; ; {
		select {
		case <-call.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-w.Patience:
			return ErrImpatient
		case take <- struct{}{}:
			take, loans = nil, call.Flight.Loans()
		case loans <- spare:
			// Another load of the same flight may have taken it, so offer it again
			// when it comes back.
			take, loans = spare, nil
		}
	}
}

func (f *Flight) await(other *Flight) (done func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.awaits = append(f.awaits, other)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		i := slices.Index(f.awaits, other)
		f.awaits = slices.Delete(f.awaits, i, i+1)
	}
}

func (f *Flight) reaches(target *Flight, seen map[*Flight]bool) bool {
	if f == target || seen[f] {
		return f == target
	}
	seen[f] = true
	f.mu.Lock()
	awaits := slices.Clone(f.awaits)
	f.mu.Unlock()
	return slices.ContainsFunc(awaits, func(next *Flight) bool { return next.reaches(target, seen) })
}
