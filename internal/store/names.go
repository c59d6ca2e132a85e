// Package store is everything that speaks Redis: entries with their leases, the
// shared Bloom filter and the message bus, over one connection that batches
// commands, bounds their time and stops calling a node that is down.
//
// docs/format.md describes what it stores.
package store

import "strings"

var (
	nameEscaper    = strings.NewReplacer("%", "%25", ":", "%3A", "#", "%23", "{", "%7B", "}", "%7D")
	patternEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)
)

// Names spells one cache's keys and channels. Entries follow the cache's name with
// a colon and all else with a hash sign, so no user key can reach bookkeeping.
type Names struct {
	base string
	name string
}

// NewNames returns the names of a cache.
func NewNames(prefix, name string) Names {
	name = nameEscaper.Replace(name)
	return Names{base: prefix + ":" + name, name: name}
}

// Entries returns the start of every entry's key.
func (n Names) Entries() string { return n.base + ":" }

// Tag returns the key of a tag's generation.
func (n Names) Tag(tag string) string { return n.base + "#tag:" + tag }

// All returns the key that stands for the whole cache. It has a tag's format.
func (n Names) All() string { return n.base + "#all" }

func (n Names) wakeChannel() string   { return n.base + "#wake" }
func (n Names) changeChannel() string { return n.base + "#change" }

// filter returns the keys of the filter, and of its journal, draft and hold. The
// braces keep them in one Cluster slot.
func (n Names) filter() []string {
	live := n.base + "#bloom{" + n.name + "}"
	return []string{live, live + ":journal", live + ":draft", live + ":hold"}
}
