// Package hot finds the most frequent keys of a stream, in bounded memory.
package hot

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
)

// memory is the time after which a read counts for 1/e of a new one.
const memory = 10 * time.Second

// Rate is a key and how often it has been seen lately.
type Rate[K comparable] struct {
	Key       K
	PerSecond float64
}

// Tracker counts keys. When it holds too many it forgets the rarer half.
type Tracker[K comparable] struct {
	top, keep int

	mu      sync.Mutex
	counts  map[K]float64
	seconds float64 // the time that the counts cover, faded like them
	faded   time.Time
	adds    uint
}

// New returns a tracker of the n most frequent keys.
func New[K comparable](n int) *Tracker[K] {
	return &Tracker[K]{top: n, keep: max(8*n, 1024), counts: map[K]float64{}, faded: time.Now()}
}

// Add counts a key that stands for weight reads.
func (t *Tracker[K]) Add(key K, weight float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The clock costs more than the rest of Add, so it is read now and then.
	if t.adds++; t.adds%16 == 0 && time.Since(t.faded) > time.Second {
		t.fade()
	}
	t.counts[key] += weight
	if len(t.counts) >= 4*t.keep {
		sorted := slices.Sorted(maps.Values(t.counts))
		floor := sorted[len(sorted)-t.keep]
		maps.DeleteFunc(t.counts, func(_ K, count float64) bool { return count <= floor })
	}
}

// Top returns the most frequent keys, hottest first.
func (t *Tracker[K]) Top() []Rate[K] {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fade()
	rates := make([]Rate[K], 0, len(t.counts))
	for key, count := range t.counts {
		rates = append(rates, Rate[K]{key, count / max(t.seconds, 1e-3)})
	}
	slices.SortFunc(rates, func(a, b Rate[K]) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	return rates[:min(t.top, len(rates))]
}

func (t *Tracker[K]) fade() {
	elapsed := time.Since(t.faded)
	t.faded = t.faded.Add(elapsed)
	share := math.Exp(-elapsed.Seconds() / memory.Seconds())
	t.seconds = (t.seconds + elapsed.Seconds()) * share
	for key, count := range t.counts {
		if t.counts[key] = count * share; count*share < 1 {
			delete(t.counts, key)
		}
	}
}
