package cacheguard

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/value"
)

const (
	maxLocalBytes = 128 << 20
	localStripes  = 1 << 15
)

// localChanges remembers when keys and tags were last invalidated, in fixed memory.
//
// Nothing is removed from the tier. An entry carries the version from before its value
// was read, and is dead once any of its names has a later one. So a read that an
// invalidation overtakes cannot fill the tier, and a tag costs the same as a key.
type localChanges struct {
	all  string // the name that stands for every key
	seed maphash.Seed

	mu      sync.Mutex // for writers
	version atomic.Uint64
	cleared atomic.Uint64
	// Names share stripes. Each has two, and only counts as changed if both have, so
	// that a write seldom kills another key's entry.
	stripes [localStripes]atomic.Uint64

	held atomic.Pointer[time.Time] // until when this instance's writes may not have reached the source
}

type stripePair [2]uint16

func (c *localChanges) stripesOf(name string) stripePair {
	h := maphash.String(c.seed, name)
	return stripePair{uint16(h % localStripes), uint16(h >> 32 % localStripes)}
}

func (c *localChanges) invalidate(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	version := c.version.Add(1)
	if name == c.all {
		c.cleared.Store(version)
		return
	}
	for _, stripe := range c.stripesOf(name) {
		c.stripes[stripe].Store(version)
	}
}

// apply follows a write by this instance.
func (c *localChanges) apply(ch store.Change) {
	if c == nil {
		return
	}
	if ch.Hold > 0 && !ch.Writing { // this tier does not outlive its writer
		c.hold(time.Now().Add(ch.Hold))
	}
	for _, key := range ch.Keys {
		c.invalidate(key)
	}
	for _, tag := range ch.Tags {
		c.invalidate(tag)
	}
	if ch.All {
		c.invalidate(c.all)
	}
}

func (c *localChanges) hold(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until.After(*c.held.Load()) {
		c.held.Store(&until)
	}
}

func (c *localChanges) since(version uint64, names []stripePair) bool {
	if c.version.Load() == version {
		return false
	}
	for _, pair := range names {
		if c.stripes[pair[0]].Load() > version && c.stripes[pair[1]].Load() > version {
			return true
		}
	}
	return c.cleared.Load() > version
}

// localTier is the in-process cache.
type localTier[K comparable, V any] struct {
	changed      *localChanges
	keys         *keyspace[K]
	values       *values[K, V]
	entries      *otter.Cache[localKey[K], localEntry[V]]
	ttl          time.Duration
	refreshAhead float64   // reads in that share of a TTL must reach Redis, to start the refresh
	byText       bool      // == on K compares pointers, so keys go by their text
	clone        func(V) V // nil if each hit must decode
}

// A localMoment is when a call began.
type localMoment struct {
	version uint64
	time    time.Time
}

type localKey[K comparable] struct {
	key  K
	text string
}

type localEntry[V any] struct {
	value   V          // if the tier can clone
	body    store.Body // its payload only if not
	version uint64
	names   []stripePair
	life    time.Duration
	bytes   int
}

func newLocalTier[K comparable, V any](cfg *config, keys *keyspace[K], values *values[K, V], clone func(V) V) *localTier[K, V] {
	if cfg.localEntries == 0 {
		return nil
	}
	if clone == nil && value.Flat[V]() {
		clone = func(v V) V { return v }
	}
	// otter has one bound. With a least weight for each entry it serves as both.
	most := min(cfg.localEntries, maxLocalBytes)
	least := maxLocalBytes / most
	options := &otter.Options[localKey[K], localEntry[V]]{
		MaximumWeight:    uint64(least * most),                                                               //nolint:gosec // positive
		Weigher:          func(_ localKey[K], e localEntry[V]) uint32 { return uint32(max(e.bytes, least)) }, //nolint:gosec // a value is at most 32 MiB
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[localKey[K], localEntry[V]]) time.Duration { return e.Value.life }),
	}
	if cfg.clock != nil {
		options.Clock = otterClock(cfg.clock)
	}
	changed := &localChanges{all: keys.names.All(), seed: maphash.MakeSeed()}
	changed.held.Store(new(time.Time))
	return &localTier[K, V]{changed, keys, values, otter.Must(options), cfg.localTTL, cfg.refreshAhead, !value.Flat[K](), clone}
}

type otterClock func() time.Time

func (now otterClock) NowNano() int64                  { return now().UnixNano() }
func (otterClock) Tick(time.Duration) <-chan time.Time { return nil }

func (t *localTier[K, V]) changes() *localChanges {
	if t == nil {
		return nil
	}
	return t.changed
}

func (t *localTier[K, V]) now() localMoment {
	if t == nil {
		return localMoment{}
	}
	return localMoment{t.changed.version.Load(), time.Now()}
}

func (t *localTier[K, V]) keyOf(key K) localKey[K] {
	if t.byText {
		text, _ := t.keys.entry(key) // empty for a bad key, which is never put
		return localKey[K]{text: text}
	}
	return localKey[K]{key: key}
}

// get settles the lookups that it has, and reports whether that was all of them.
func (t *localTier[K, V]) get(lookups []lookup[K, V], stats *counters) bool {
	if t == nil {
		return false
	}
	var hits, nulls uint64
	for i := range unsettled(lookups) {
		l := &lookups[i]
		e, ok := t.entries.GetIfPresent(t.keyOf(l.key))
		switch {
		case !ok || t.changed.since(e.version, e.names):
			continue
		case e.body.Kind == store.Null:
			l.miss(t.values.notFound, FromLocal)
			nulls++
		case t.clone != nil:
			l.answer(t.clone(e.value), FromLocal)
		default:
			if l.seen.Body = e.body; !t.values.settle(l, FromLocal) {
				continue
			}
		}
		hits++
	}
	count(&stats.localHits, hits)
	count(&stats.absent, nulls)
	return hits == uint64(len(lookups))
}

// put keeps the fresh answers of a call that began at the given moment.
func (t *localTier[K, V]) put(lookups []lookup[K, V], began localMoment) {
	if t == nil {
		return
	}
	for i := range lookups {
		l := &lookups[i]
		if l.Source != FromRedis && l.Source != FromLoader || l.seen.Kind == store.Nothing {
			continue
		}
		life := min(jittered(t.ttl, t.values.jitter), untilRefresh(&l.seen, t.refreshAhead)-time.Since(l.seenAt))
		// Without Redis there is no mark to say that the source may be behind.
		if held := *t.changed.held.Load(); l.seen.Err != nil && began.time.Before(held) {
			life = min(life, time.Until(held))
		}
		e := localEntry[V]{body: l.seen.Body, version: began.version, life: life, bytes: len(l.ref.Key) + len(l.seen.Payload)}
		e.names = append(e.names, t.changed.stripesOf(l.ref.Key))
		for _, tag := range l.ref.Tags {
			e.names = append(e.names, t.changed.stripesOf(tag))
		}
		if life <= 0 || t.changed.since(e.version, e.names) {
			continue
		}
		if t.clone != nil && l.state == answered {
			e.value, e.body = t.clone(l.Value), store.Body{Kind: store.Value}
		}
		t.entries.Set(t.keyOf(l.key), e)
	}
}

func (t *localTier[K, V]) size() int {
	if t == nil {
		return 0
	}
	return t.entries.EstimatedSize()
}

func (t *localTier[K, V]) close() {
	if t != nil {
		t.entries.InvalidateAll()
		t.entries.StopAllGoroutines()
	}
}
