package cacheguard

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard/internal/store"
)

const localStripes = 1 << 15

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

// since reports whether the key or one of its tags has changed after the version.
func (c *localChanges) since(version uint64, key stripePair, tags []stripePair) bool {
	changed := func(name stripePair) bool {
		return c.stripes[name[0]].Load() > version && c.stripes[name[1]].Load() > version
	}
	return c.version.Load() != version && (c.cleared.Load() > version || changed(key) || slices.ContainsFunc(tags, changed))
}
