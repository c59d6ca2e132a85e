package metrics

import (
	"fmt"
	"iter"
	"maps"
	"strings"
	"sync"

	"github.com/cacheguard/cacheguard"
)

// Cache is a [cacheguard.Client] of any types.
type Cache interface {
	Name() string
	Stats() cacheguard.Stats
}

// Caches is a set of caches by name. The zero value is empty, and safe for concurrent use.
type Caches struct {
	mu     sync.Mutex
	byName map[string]Cache // replaced and never changed, so a scrape holds no lock
}

// Add adds all the caches, or none if a name is taken.
func (c *Caches) Add(caches ...Cache) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := map[string]Cache{}
	maps.Copy(next, c.byName)
	for _, cache := range caches {
		name := LabelOf(cache.Name())
		if next[name] != nil {
			return fmt.Errorf("cacheguard: a cache named %q is exported already; remove that one first, or name this one differently", name)
		}
		next[name] = cache
	}
	c.byName = next
	return nil
}

// Remove forgets the cache with the name, if there is one.
func (c *Caches) Remove(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byName = maps.Clone(c.byName)
	delete(c.byName, LabelOf(name))
}

// All yields each cache under its label.
func (c *Caches) All() iter.Seq2[string, Cache] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.All(c.byName)
}

// LabelOf returns a cache's name as valid UTF-8. Both systems fail a whole export over
// one label that is not.
func LabelOf(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }
