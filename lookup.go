package cacheguard

import (
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/store"
)

// A lookup is one key of one call, on its way through the tiers.
type lookup[K comparable, V any] struct {
	Entry[V]
	key   K
	state state
	err   error

	ref store.Ref
	// seen is the entry behind the answer, or else the last one that Redis showed.
	seen   store.Entry
	seenAt time.Time // a moment at or before which seen.Left was true; only for a timed read
	route  flight.Route

	missed  bool // Redis had nothing to serve
	shared  bool // and it waited for another's load
	due     bool // answered from an entry that should be refreshed
	audited bool // the filter rejected it, and is being checked
}

type state uint8

const (
	open     state = iota // not settled yet
	answered              // has a value
	absent                // the source has no such row
	filtered              // absent by the Bloom filter
	failed                // has an error
)

// A batch is the lookups of a call with many keys.
type batch[K comparable, V any] struct{ lookups []lookup[K, V] }

// batchPool reuses batches, which weigh as much as the replies that fill them.
type batchPool[K comparable, V any] struct{ pool sync.Pool }

// maxPooled keeps one huge call from pinning its memory for the small ones after it.
const maxPooled = 4096

func (p *batchPool[K, V]) get(keys []K) *batch[K, V] {
	b, ok := p.pool.Get().(*batch[K, V])
	if !ok {
		b = &batch[K, V]{}
	}
	b.lookups = slices.Grow(b.lookups[:0], len(keys))[:len(keys)]
	for i, key := range keys {
		b.lookups[i].key = key
	}
	return b
}

func (p *batchPool[K, V]) put(b *batch[K, V]) {
	if len(b.lookups) <= maxPooled {
		clear(b.lookups)
		p.pool.Put(b)
	}
}

func (l *lookup[K, V]) answer(v V, from Source) {
	l.Value, l.Source, l.state, l.err = v, from, answered, nil
}

func (l *lookup[K, V]) miss(err error, from Source) { l.Source, l.state, l.err = from, absent, err }

func (l *lookup[K, V]) fail(err error) { l.state, l.err = failed, err }

// unsettled yields the indexes of the lookups that are still open. Pointers would move
// the lookup of every Get to the heap.
func unsettled[K comparable, V any](lookups []lookup[K, V]) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range lookups {
			if lookups[i].state == open && !yield(i) {
				return
			}
		}
	}
}
