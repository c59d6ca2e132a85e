package task

import (
	"sync"
	"time"
)

// Stragglers finds the work that does not end at once, with one timer for all of it.
// Quick work is then spared the timers and callbacks that only slow work needs.
type Stragglers[T comparable] struct {
	// Delay is the longest that work goes unnoticed.
	Delay time.Duration
	// Found is called once for each item that is not removed in time, and perhaps for
	// one that just was. It must not block.
	Found func(T)

	mu    sync.Mutex
	items map[T]struct{} // nil unless the timer is set
}

// Add notes that the work on an item has begun.
func (s *Stragglers[T]) Add(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.items == nil {
		s.items = map[T]struct{}{}
		time.AfterFunc(s.Delay, s.collect)
	}
	s.items[item] = struct{}{}
}

// Remove notes that it has ended.
func (s *Stragglers[T]) Remove(item T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.items, item)
}

func (s *Stragglers[T]) collect() {
	s.mu.Lock()
	items := s.items
	s.items = nil
	s.mu.Unlock()
	for item := range items {
		s.Found(item)
	}
}
