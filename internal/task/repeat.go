package task

import (
	"sync"
	"time"
)

// Repeater calls a function at an interval. Between calls it costs a timer and
// no goroutine, so thousands of queued loads can each have one.
type Repeater struct {
	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// Start calls f an interval from now, and an interval after each call, until Stop.
// It does nothing after Start or Stop.
func (r *Repeater) Start(interval time.Duration, f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil || r.stopped {
		return
	}
	r.timer = time.AfterFunc(interval, func() {
		f()
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.stopped {
			r.timer.Reset(interval)
		}
	})
}

// Stop ends the calls. It does not wait for one that is under way.
func (r *Repeater) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped = true; r.timer != nil {
		r.timer.Stop()
	}
}

// Backoff is the pause after a number of failures in a row: first, then twice
// as long each time, up to limit.
func Backoff(failures int, first, limit time.Duration) time.Duration {
	return min(first<<min(max(failures-1, 0), 16), limit)
}
