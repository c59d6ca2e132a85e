package cacheguard

import (
	"hash/maphash"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/value"
)

const maxLocalBytes = 128 << 20

// localTier is the in-process cache.
type localTier[K comparable, V any] struct {
	changed      *localChanges
	values       *values[K, V]
	entries      localMap[K, *localEntry[V]]
	ttl          time.Duration
	refreshAhead float64 // reads in that share of a TTL must reach Redis, to start the refresh

	// Each hit gets a value of its own in one of these ways, or else by assignment.
	clone   func(V) V
	copy    func(V) (own V, bytes int)
	decodes bool
}

// A localMoment is when a call began.
type localMoment struct {
	version uint64
	time    time.Time
}

type localEntry[V any] struct {
	version uint64
	key     stripePair
	tags    []stripePair
	body    *store.Body // nil if the entry has its value
	value   V
	life    time.Duration
	bytes   int
}

// localMap is the part of otter that the tier uses.
type localMap[K comparable, E any] interface {
	GetIfPresent(key K) (E, bool)
	Set(key K, entry E) (E, bool)
	EstimatedSize() int
	InvalidateAll()
	StopAllGoroutines() bool
}

// byText is the map for keys on which == compares pointers. A bad key has no text, and
// is never set.
type byText[K comparable, E any] struct {
	*otter.Cache[string, E]
	keys *keyspace[K]
}

func (m byText[K, E]) GetIfPresent(key K) (E, bool) {
	text, _ := m.keys.entry(key)
	return m.Cache.GetIfPresent(text)
}

func (m byText[K, E]) Set(key K, entry E) (E, bool) {
	text, _ := m.keys.entry(key)
	return m.Cache.Set(text, entry)
}

func newLocalTier[K comparable, V any](cfg *config, keys *keyspace[K], values *values[K, V], clone func(V) V) *localTier[K, V] {
	if cfg.localEntries == 0 {
		return nil
	}
	t := &localTier[K, V]{values: values, ttl: cfg.localTTL, refreshAhead: cfg.refreshAhead, clone: clone}
	t.changed = &localChanges{all: keys.names.All(), seed: maphash.MakeSeed()}
	t.changed.held.Store(new(time.Time))
	if value.Flat[K]() {
		t.entries = newLocalMap[K, V](cfg)
	} else {
		t.entries = byText[K, *localEntry[V]]{newLocalMap[string, V](cfg), keys}
	}
	if clone == nil && !value.Flat[V]() {
		t.copy = values.codec.Copier()
		t.decodes = t.copy == nil
	}
	return t
}

func newLocalMap[K comparable, V any](cfg *config) *otter.Cache[K, *localEntry[V]] {
	// otter has one bound. With a least weight for each entry it serves as both.
	most := min(cfg.localEntries, maxLocalBytes)
	least := maxLocalBytes / most
	options := &otter.Options[K, *localEntry[V]]{
		MaximumWeight:    uint64(least * most),                                                                            //nolint:gosec // positive
		Weigher:          func(_ K, e *localEntry[V]) uint32 { return uint32(min(max(e.bytes, least), maxLocalBytes+1)) }, //nolint:gosec // in range
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[K, *localEntry[V]]) time.Duration { return e.Value.life }),
	}
	if cfg.clock != nil {
		options.Clock = otterClock(cfg.clock)
	}
	return otter.Must(options)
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

// get settles the lookups that it has, and reports whether that was all of them.
func (t *localTier[K, V]) get(lookups []lookup[K, V], stats *counters) bool {
	if t == nil {
		return false
	}
	var hits, nulls uint64
	for i := range unsettled(lookups) {
		l := &lookups[i]
		e, ok := t.entries.GetIfPresent(l.key)
		if !ok || t.changed.since(e.version, e.key, e.tags) {
			continue
		}
		if e.body == nil {
			t.hand(&l.Value, &e.value)
			l.Source, l.state = FromLocal, answered
		} else if l.seen.Body = *e.body; !t.values.settle(l, FromLocal) {
			continue
		} else if l.state == absent {
			nulls++
		}
		hits++
	}
	count(&stats.localHits, hits)
	count(&stats.absent, nulls)
	return hits == uint64(len(lookups))
}

// hand copies a value, and returns the bytes that the copy is known to have taken.
func (t *localTier[K, V]) hand(to, from *V) (bytes int) {
	switch {
	case t.clone != nil:
		*to = t.clone(*from)
	case t.copy != nil:
		*to, bytes = t.copy(*from)
	default:
		*to = *from
	}
	return bytes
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
		e := &localEntry[V]{version: began.version, key: t.changed.stripesOf(l.ref.Key), life: life}
		for _, tag := range l.ref.Tags {
			e.tags = append(e.tags, t.changed.stripesOf(tag))
		}
		if life <= 0 || t.changed.since(e.version, e.key, e.tags) {
			continue
		}
		if t.decodes || l.state != answered {
			e.body = new(l.seen.Body)
		} else {
			e.bytes = t.hand(&e.value, &l.Value)
		}
		e.bytes += len(l.ref.Key) + len(l.seen.Payload) // a value's strings point into its payload
		t.entries.Set(l.key, e)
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
