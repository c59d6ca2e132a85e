// Package task owns goroutines: it starts them, tells them to end, and waits
// for them for a bounded time.
package task

import (
	"context"
	"sync"
	"time"
)

// At most maxResting goroutines wait for work, for at most restFor.
const (
	maxResting = 64
	restFor    = 100 * time.Millisecond
)

// Group is a set of goroutines that end together.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	idle   chan struct{} // closed once the group has stopped and is empty

	mu        sync.Mutex
	running   int
	stopped   bool
	resting   []chan func() // of goroutines that wait for a function
	dismissal *time.Timer   // ends those
}

// NewGroup returns an empty group.
func NewGroup() *Group {
	ctx, cancel := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, idle: make(chan struct{})}
}

// Context ends when the group stops.
func (g *Group) Context() context.Context { return g.ctx }

// Detach returns a context with the values of ctx and the lifetime of the group.
func (g *Group) Detach(ctx context.Context) context.Context {
	return &detached{Context: g.ctx, values: ctx}
}

type detached struct {
	context.Context
	values context.Context
}

// Value asks the group first, because that is how package context finds the
// parent whose cancellation a child follows.
func (d *detached) Value(key any) any {
	if v := d.Context.Value(key); v != nil {
		return v
	}
	return d.values.Value(key)
}

// Go runs f on a goroutine of the group. It reports false, and does not run f,
// once the group has stopped.
func (g *Group) Go(f func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch n := len(g.resting); {
	case g.stopped:
		return false
	case n > 0:
		g.resting[n-1] <- f
		g.resting = g.resting[:n-1]
	default:
		g.running++
		go g.work(f)
	}
	return true
}

// work stays for further functions, because growing a new goroutine's stack to the
// depth of a Redis call costs a tenth of a miss.
func (g *Group) work(f func()) {
	defer g.exit()
	next := make(chan func(), 1)
	for ; f != nil; f = <-next {
		f()
		if !g.rest(next) {
			return
		}
	}
}

func (g *Group) rest(next chan func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped || len(g.resting) == maxResting {
		return false
	}
	if g.resting = append(g.resting, next); g.dismissal == nil {
		g.dismissal = time.AfterFunc(restFor, g.dismiss)
	}
	return true
}

func (g *Group) dismiss() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, next := range g.resting {
		close(next)
	}
	if g.dismissal != nil {
		g.dismissal.Stop()
	}
	g.resting, g.dismissal = nil, nil
}

func (g *Group) exit() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running--; g.stopped && g.running == 0 {
		close(g.idle)
	}
}

// Stop cancels the group's context and waits up to patience for its goroutines.
// It must be called at most once.
func (g *Group) Stop(patience time.Duration) {
	g.mu.Lock()
	g.stopped = true
	if g.running == 0 {
		close(g.idle)
	}
	g.mu.Unlock()
	g.dismiss()
	g.cancel()
	Pause(context.Background(), patience, g.idle)
}

// Pause waits for d or for a signal on wake, which may be nil. It reports false
// if ctx has ended.
func Pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal leaves a signal on a channel of capacity one, unless one is waiting there.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
