package cacheguard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

// auditEvery is how often a rejection goes on to the loader, to catch a row that was
// inserted without telling the cache.
const auditEvery = time.Second

// filter rejects keys that were never in the source. Redis has the fleet's bitmap and
// each instance a copy, which lacks the bits of later writes. So the copy's "maybe" is
// believed, and its "no" is checked in Redis.
type filter struct {
	*filterKeeper

	start     sync.Once
	nextAudit atomic.Int64 // Unix nanoseconds
}

// filterCopy is this instance's copy of one generation.
type filterCopy struct {
	store.FilterState
	geometry string

	mu   sync.RWMutex
	bits *bloom.BloomFilter
}

func newFilter(p *parts, cfg *config, shared *store.Filter, scan Scan[string]) *filter {
	if scan == nil {
		return nil
	}
	return &filter{filterKeeper: newFilterKeeper(p, cfg, shared, scan)}
}

// screen settles the lookups that the filter rejects. If audits, it lets one through now and then.
func (f *filter) screen[K comparable, V any](ctx context.Context, lookups []lookup[K, V], audits bool) {
	if f == nil {
		return
	}
	f.start.Do(f.begin)
	local := f.local.Load()
	if local == nil {
		return
	}
	suspects := make([]suspect, 0, 1)
	for i := range lookups {
		if l := &lookups[i]; l.state == open && l.route == flight.Shared {
			if unset := local.unset(l.ref.Key); unset != nil {
				suspects = append(suspects, suspect{i, unset})
			}
		}
	}
	if len(suspects) == 0 {
		return
	}
	rejected, err := f.confirm(ctx, local, suspects)
	for _, s := range rejected {
		l := &lookups[s.index]
		if l.audited = audits && f.auditDue(); !l.audited {
			l.state = filtered
		}
	}
	if errors.Is(err, store.ErrUnavailable) && !errors.Is(err, store.ErrBreakerOpen) {
		for i := range unsettled(lookups) { // a call waits for a silent Redis only once
			lookups[i].route, lookups[i].seen.Err = flight.Offline, err
		}
	}
}

// A suspect is a lookup with bits that the copy has unset.
type suspect struct {
	index int
	unset []uint64
}

func (c *filterCopy) unset(key string) []uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.bits.TestString(key) {
		return nil
	}
	positions := c.Positions(key)
	unset := positions[:0]
	for _, position := range positions {
		if !c.bits.BitSet().Test(uint(position)) {
			unset = append(unset, position)
		}
	}
	return unset
}

// confirm returns the suspects that have a bit unset in Redis too. One bit usually
// decides, so it asks for the others only if that one is set. The copy learns the bits
// that it lacked.
func (f *filter) confirm(ctx context.Context, local *filterCopy, suspects []suspect) ([]suspect, error) {
	rejected := 0 // they gather at the front
	for _, most := range [...]int{1, store.MaxFilterHashes} {
		positions := make([]uint64, 0, 4)
		for _, s := range suspects[rejected:] {
			positions = append(positions, s.unset[:min(most, len(s.unset))]...)
		}
		if len(positions) == 0 {
			break
		}
		unset := make([]bool, len(positions))
		if err := f.shared.Unset(ctx, local.geometry, positions, unset); err != nil {
			if errors.Is(err, store.ErrFilterChanged) {
				f.forget(local)
			}
			return nil, err
		}
		for i := rejected; i < len(suspects); i++ {
			s := &suspects[i]
			n := min(most, len(s.unset))
			absent := local.learn(s.unset[:n], unset[:n])
			if s.unset, unset = s.unset[n:], unset[n:]; absent {
				suspects[i], suspects[rejected] = suspects[rejected], suspects[i]
				rejected++
			}
		}
	}
	return suspects[:rejected], nil
}

// learn sets the positions that Redis has set, and reports whether any is not.
func (c *filterCopy) learn(positions []uint64, unset []bool) (absent bool) {
	for i, position := range positions {
		if absent = absent || unset[i]; !unset[i] {
			c.mu.Lock()
			c.bits.BitSet().Set(uint(position))
			c.mu.Unlock()
		}
	}
	return absent
}

func (f *filter) auditDue() bool {
	now, next := time.Now().UnixNano(), f.nextAudit.Load()
	due := now >= next || next-now > int64(auditEvery) // or the clock was set back
	return due && f.nextAudit.CompareAndSwap(next, now+int64(auditEvery)) && next != 0
}

// audit drops the filter if it rejected a row that exists.
func (f *filter) audit[K comparable, V any](ctx context.Context, lookups []lookup[K, V]) {
	for i := 0; f != nil && i < len(lookups); i++ {
		l := &lookups[i]
		if l.audited && l.state == failed && ctx.Err() == nil {
			l.state, l.missed = filtered, false // the filter's answer stands
		}
		if l.audited && l.state == answered && f.hides(ctx, l.ref.Key) {
			f.stats.bloomErrors.Add(1)
			f.log.Once("the Bloom filter hid a row, and is being rebuilt; call Delete after every insert, and have the scan give every key", "key", l.ref.Key)
			_ = f.shared.Drop(ctx) // if this fails, the next audit tries again
			f.forget(f.local.Load())
		}
	}
}

// hides asks again, because the row may have been inserted and announced during its load.
func (f *filter) hides(ctx context.Context, key string) bool {
	local := f.local.Load()
	if local == nil {
		return false
	}
	rejected, _ := f.confirm(ctx, local, []suspect{{unset: local.unset(key)}})
	return len(rejected) > 0
}

func (f *filter) forget(local *filterCopy) {
	f.local.CompareAndSwap(local, nil)
	task.Signal(f.wake)
}

func (f *filter) begin() { f.tasks.Go(f.keep) }

func (f *filter) state() BloomState {
	switch {
	case f == nil:
		return BloomOff
	case f.local.Load() == nil:
		return BloomMissing
	}
	return BloomReady
}
