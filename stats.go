package cacheguard

import (
	"errors"
	"strconv"
	"sync/atomic"
)

// Stats is what one instance has done since [New], and its present state. Reads are
// counted by key, and each valid one outside [Bypass] as a LocalHit, a RedisHit, a
// BloomRejection or a Miss.
//
// Penetration shows as Absent, breakdown as Shared far above Loads, and an avalanche as
// Misses and Loads rising together, or as RedisNodesDown.
type Stats struct {
	LocalHits       uint64 // reads answered by the local tier, with a value or absence
	RedisHits       uint64 // reads answered by Redis without waiting for a load
	BloomRejections uint64 // reads answered by the Bloom filter
	Misses          uint64 // reads that needed a load

	Absent      uint64 // reads of rows that do not exist, whichever tier said so
	InvalidKeys uint64 // reads refused with ErrInvalidKey
	Shared      uint64 // misses that waited for a load which another caller or instance had started
	Stale       uint64 // reads answered with an expired value
	Fallbacks   uint64 // reads answered by WithFallback

	Loads      uint64 // calls of a loader, including those in the background
	LoadErrors uint64 // loads that failed, panicked or timed out
	Refused    uint64 // loads refused with ErrOverloaded
	Refreshes  uint64 // keys reloaded by WithLogicalExpire or WithRefreshAhead
	Unstorable uint64 // values that were too large, or that the codec would alter

	Invalidations uint64 // calls of Delete, Write, Set, DeleteTag and Clear
	RedisErrors   uint64 // round trips to Redis that failed or were refused
	BloomErrors   uint64 // rows that the filter was caught hiding

	Loading              int  // loaders that are running
	Queued               int  // loads that wait for a slot
	Waiting              int  // calls that wait for a load
	WaitingKeys          int  // keys that are being loaded or waited for
	PendingInvalidations int  // keys and tags that Redis has not confirmed; a Clear counts as one
	RedisNodesDown       int  // Redis servers whose breaker is open
	LoadBreakerOpen      bool // WithLoadBreaker is refusing loads, or testing the source
	LocalEntries         int  // entries in the local tier, including invalidated ones not yet evicted
	LocalCutOff          bool // the local tier does not hear other instances' writes
	Bloom                BloomState
}

// BloomState says whether a cache's Bloom filter is in use.
type BloomState int

// The states of a Bloom filter.
const (
	BloomOff     BloomState = iota // the cache has no WithBloom
	BloomMissing                   // not built or copied yet, or lost: everything is let through
	BloomReady                     // in use, as long as Redis can be reached
)

// String returns "off", "missing" or "ready".
func (s BloomState) String() string {
	if s < BloomOff || s > BloomReady {
		return "BloomState(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"off", "missing", "ready"}[s]
}

// Stats returns the cache's counters and state. It does no I/O.
func (c *Client[K, V]) Stats() Stats {
	n := c.stats
	return Stats{
		LocalHits: n.localHits.Load(), RedisHits: n.redisHits.Load(), BloomRejections: n.rejections.Load(), Misses: n.misses.Load(),
		Absent: n.absent.Load(), InvalidKeys: n.invalidKeys.Load(), Shared: n.shared.Load(), Stale: n.stale.Load(), Fallbacks: n.fallbacks.Load(),
		Loads: n.loads.Load(), LoadErrors: n.loadErrors.Load(), Refused: n.refused.Load(), Refreshes: n.refreshes.Load(), Unstorable: n.unstorable.Load(),
		Invalidations: n.invalidations.Load(), RedisErrors: c.conn.Failures(), BloomErrors: n.bloomErrors.Load(),

		Loading:              int(n.loading.Load()),
		Queued:               c.misses.guards.limiter.Queued(),
		Waiting:              int(n.waiting.Load()),
		WaitingKeys:          c.misses.calls.Keys(),
		PendingInvalidations: c.owed.count(),
		RedisNodesDown:       c.conn.NodesDown(),
		LoadBreakerOpen:      c.misses.guards.breaker.open(),
		LocalEntries:         c.local.size(),
		LocalCutOff:          c.local != nil && !c.bus.Live(),
		Bloom:                c.filter.state(),
	}
}

type counters struct {
	localHits, redisHits, rejections, misses          atomic.Uint64
	absent, invalidKeys, shared, stale, fallbacks     atomic.Uint64
	loads, loadErrors, refused, refreshes, unstorable atomic.Uint64
	invalidations, bloomErrors                        atomic.Uint64
	loading, waiting                                  atomic.Int64
}

func (n *counters) countFailure(err error) {
	if errors.Is(err, ErrOverloaded) {
		n.refused.Add(1)
	} else if !errors.Is(err, ErrClosed) {
		n.loadErrors.Add(1)
	}
}

// A tally counts the lookups of one call, so that a batch touches each shared counter once.
type tally struct{ redisHits, rejections, misses, shared, absent, stale, fallbacks uint64 }

func (t *tally) add(s state, from Source, missed, shared bool) {
	switch {
	case from == FromLocal: // counted by the tier
		return
	case s == filtered:
		t.rejections++
	case missed && shared:
		t.misses++
		t.shared++
	case missed:
		t.misses++
	case s != failed:
		t.redisHits++
	}
	switch {
	case s == absent || s == filtered:
		t.absent++
	case from == FromStale:
		t.stale++
	case from == FromFallback:
		t.fallbacks++
	}
}

func (n *counters) add(t *tally) {
	count(&n.redisHits, t.redisHits)
	count(&n.rejections, t.rejections)
	count(&n.misses, t.misses)
	count(&n.shared, t.shared)
	count(&n.absent, t.absent)
	count(&n.stale, t.stale)
	count(&n.fallbacks, t.fallbacks)
}

func count(counter *atomic.Uint64, n uint64) {
	if n > 0 {
		counter.Add(n)
	}
}
