// Package limit bounds how many loads run at once, without deadlock when one
// load needs another.
//
// A loader that waits for a nested load is not using the source, so it lends its
// place: each running load has one spare, and a load that borrows a spare passes
// every limiter.
package limit

import (
	"context"
	"errors"
	"sync/atomic"
)

// MaxQueue is how many loads may wait for a slot.
const MaxQueue = 10_000

// ErrQueueFull is returned at once when [MaxQueue] loads are waiting.
var ErrQueueFull = errors.New("every load slot is taken and 10,000 loads are waiting")

// Limiter has a fixed number of slots, which it hands out in order of arrival.
type Limiter struct {
	slots  chan struct{}
	queued atomic.Int64
}

// New returns a limiter with n slots.
func New(n int) *Limiter { return &Limiter{slots: make(chan struct{}, n)} }

// Queued returns the number of loads that are waiting.
func (l *Limiter) Queued() int { return int(l.queued.Load()) }

// Acquire waits for a slot or a loan, and returns the slot to give back, which is
// nil for a loan. The seat may be nil.
func (l *Limiter) Acquire(ctx context.Context, seat *Seat) (Slot, error) {
	queue := int64(MaxQueue)
	if seat != nil {
		if seat.loan.Load() != nil {
			return nil, nil
		}
		if seat.Nested {
			queue *= 2
		}
	}
	select {
	case l.slots <- struct{}{}:
		return l.slots, nil
	default:
	}
	defer l.queued.Add(-1)
	if l.queued.Add(1) > queue {
		return nil, ErrQueueFull
	}
	var loans <-chan Slot
	if seat != nil {
		loans = seat.Lender.Loans()
	}
	select {
	case l.slots <- struct{}{}:
		return l.slots, nil
	case loan := <-loans:
		seat.loan.Store(new(loan))
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Slot is a place in a semaphore: sending takes it, and Release gives it back.
type Slot chan struct{}

// Release gives the slot back. It does nothing on a nil Slot.
func (s Slot) Release() {
	if s != nil {
		<-s
	}
}

// Lender has the spares that are offered by loaders which wait for a load.
type Lender interface{ Loans() chan Slot }

// Seat is one load's part in lending.
type Seat struct {
	Lender Lender
	Spare  Slot // of capacity one
	Nested bool // a loader started this load, so a full queue must not refuse it

	loan atomic.Pointer[Slot]
}

// Leave gives back slot and any loan. If a nested load still runs on the spare it
// waits for that, or loaders that walk away from slow nested loads could pile them
// up without limit.
func (s *Seat) Leave(slot Slot) {
	select {
	case s.Spare <- struct{}{}:
		s.release(slot)
	default:
		go func() {
			s.Spare <- struct{}{}
			s.release(slot)
		}()
	}
}

func (s *Seat) release(slot Slot) {
	slot.Release()
	if loan := s.loan.Load(); loan != nil {
		loan.Release()
	}
}
