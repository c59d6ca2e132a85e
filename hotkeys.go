package cacheguard

import "github.com/cacheguard/cacheguard/internal/hot"

// HotKey is a key and an estimate of how often this instance has read it lately.
type HotKey[K comparable] struct {
	Key       K
	PerSecond float64
}

// HotKeys returns the most read keys of about the last ten seconds, hottest first. It
// returns nil without [WithHotKeys].
func (c *Client[K, V]) HotKeys() []HotKey[K] {
	if c.hot == nil {
		return nil
	}
	var keys []HotKey[K]
	for _, rate := range c.hot.tracker.Top() {
		keys = append(keys, HotKey[K](rate))
	}
	return keys
}

type hotKeys[K comparable] struct{ tracker *hot.Tracker[K] }

func newHotKeys[K comparable](n int) *hotKeys[K] {
	if n == 0 {
		return nil
	}
	return &hotKeys[K]{hot.New[K](n)}
}

func (h *hotKeys[K]) record[V any](lookups []lookup[K, V]) {
	for i := 0; h != nil && i < len(lookups); i++ {
		if lookups[i].state == open {
			h.tracker.Read(lookups[i].key)
		}
	}
}
