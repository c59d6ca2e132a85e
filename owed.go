package cacheguard

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/store"
)

// maxOwed is how many keys and tags wait for a retry before they become one Clear.
const maxOwed = 100_000

var errOwed = fmt.Errorf("%w: an invalidation of this key is pending", store.ErrUnavailable)

// owed is the invalidations that Redis has not confirmed. Each carries the turn in
// which it was added, so that a retry does not tick off one that came in behind it.
type owed struct {
	any atomic.Bool // spares reads the lock

	mu          sync.RWMutex
	turn        uint64
	keys, tags  map[string]uint64
	all, filter uint64 // zero if not owed
	hold        time.Duration
	retrying    bool
}

// add takes on a change, and reports whether the caller must start the retries.
func (o *owed) add(ch store.Change) (start bool) {
	if ch.IsZero() {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.turn++
	o.hold = max(o.hold, ch.Hold)
	if ch.Filter {
		o.filter = o.turn
	}
	if ch.All || len(o.keys)+len(o.tags)+len(ch.Keys)+len(ch.Tags) > maxOwed {
		o.all, o.keys, o.tags = o.turn, nil, nil
	} else {
		o.keys, o.tags = o.note(o.keys, ch.Keys), o.note(o.tags, ch.Tags)
	}
	o.any.Store(true)
	start, o.retrying = !o.retrying, true
	return start
}

func (o *owed) note(turns map[string]uint64, names []string) map[string]uint64 {
	if turns == nil {
		turns = map[string]uint64{}
	}
	for _, name := range names {
		turns[name] = o.turn
	}
	return turns
}

// list returns everything that is owed as one change.
func (o *owed) list() (ch store.Change, asOf uint64) {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return store.Change{
		Keys: slices.Collect(maps.Keys(o.keys)), Tags: slices.Collect(maps.Keys(o.tags)),
		All: o.all != 0, Filter: o.filter != 0, Hold: o.hold,
	}, o.turn
}

// paid ticks off what list returned, except for the rest that failed again.
func (o *owed) paid(asOf uint64, rest store.Change) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.turn++
	if o.all <= asOf { // or a later Clear has taken their place
		o.keys, o.tags = o.note(o.keys, rest.Keys), o.note(o.tags, rest.Tags)
	}
	done := func(_ string, turn uint64) bool { return turn <= asOf }
	maps.DeleteFunc(o.keys, done)
	maps.DeleteFunc(o.tags, done)
	if o.all <= asOf && !rest.All {
		o.all = 0
	}
	if rest.Filter {
		o.filter = o.turn
	} else if o.filter <= asOf {
		o.filter = 0
	}
}

// rest reports whether nothing is owed, in which case the retries must end.
func (o *owed) rest() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.keys)+len(o.tags) > 0 || o.all != 0 || o.filter != 0 {
		return false
	}
	o.keys, o.tags, o.hold, o.retrying = nil, nil, 0, false
	o.any.Store(false)
	return true
}

// count leaves out a filter that is to be dropped, which is a precaution and not a write.
func (o *owed) count() int {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return len(o.keys) + len(o.tags) + int(min(o.all, 1))
}

// screen sends past Redis the lookups whose entry there may be an old one.
func (o *owed) screen[K comparable, V any](lookups []lookup[K, V]) {
	if !o.any.Load() {
		return
	}
	o.mu.RLock()
	defer o.mu.RUnlock()
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if o.all != 0 || o.keys[l.ref.Key] != 0 || slices.ContainsFunc(l.ref.Tags, func(tag string) bool { return o.tags[tag] != 0 }) {
			l.route, l.seen = flight.Offline, store.Entry{Err: errOwed}
		}
	}
}
