// Package hot finds the most frequent keys of a stream, in bounded memory.
package hot

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// memory is the time after which a read counts for 1/e of a new one.
	memory = 10 * time.Second
	// One read in leastStride is sampled, or fewer if that is still samplesPerSecond.
	leastStride, mostStride = 16, 256
	samplesPerSecond        = 10_000
)

// Rate is a key and how often it has been seen lately.
type Rate[K comparable] struct {
	Key       K
	PerSecond float64
}

// Tracker counts keys. When it holds too many it forgets the rarer three quarters.
type Tracker[K comparable] struct {
	top, most int
	stride    atomic.Uint32

	mu      sync.Mutex
	counts  map[K]float64
	seconds float64 // the time that the counts cover, faded like them
	faded   time.Time
	reads   float64 // since then
}

// New returns a tracker of the n most frequent keys.
func New[K comparable](n int) *Tracker[K] {
	t := &Tracker[K]{top: n, most: max(32*n, 4096), counts: map[K]float64{}, faded: time.Now()}
	t.stride.Store(leastStride)
	return t
}

// Read tells the tracker of one read, which it counts by sampling.
func (t *Tracker[K]) Read(key K) {
	if stride := t.stride.Load(); rand.Uint32N(stride) == 0 { //nolint:gosec // not a secret
		t.Add(key, float64(stride))
	}
}

// Add counts a key that stands for weight reads.
func (t *Tracker[K]) Add(key K, weight float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reads += weight; time.Since(t.faded) > time.Second {
		t.fade()
	}
	t.counts[key] += weight
	if len(t.counts) >= t.most {
		t.prune()
	}
}

// prune judges by a sample, as sorting every count would cost more than counting did.
func (t *Tracker[K]) prune() {
	sample := make([]float64, 0, 128)
	for _, count := range t.counts {
		if sample = append(sample, count); len(sample) == cap(sample) {
			break
		}
	}
	slices.Sort(sample)
	floor := sample[len(sample)*3/4]
	maps.DeleteFunc(t.counts, func(_ K, count float64) bool { return count <= floor })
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
	stride := t.reads / max(elapsed.Seconds(), 1) / samplesPerSecond
	t.stride.Store(uint32(min(max(stride, leastStride), mostStride)))
	t.reads = 0
	share := math.Exp(-elapsed.Seconds() / memory.Seconds())
	t.seconds = (t.seconds + elapsed.Seconds()) * share
	for key, count := range t.counts {
		if t.counts[key] = count * share; count*share < 1 {
			delete(t.counts, key)
		}
	}
}
