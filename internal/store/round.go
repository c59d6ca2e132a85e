package store

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// maxQueueTimeouts bounds, in Redis timeouts, the wait behind a node that answers
// but cannot keep up.
const maxQueueTimeouts = 10

// A round is the life of one batch, from its first item to its replies.
//
// By default go-redis ignores a context while it reads, so the lane keeps the time
// and can end a round without its sender. The round is also the context of its
// commands, which stops go-redis from retrying them once nobody waits.
type round struct {
	node  *node
	key   string // of the first item
	began time.Duration
	sent  time.Duration // zero while queued; set under the lane's lock
	ended atomic.Bool   // by whoever sets the outcome
	over  atomic.Bool   // the outcome is set

	// A select costs a hit an eighth of its time, so callers first wait on brief alone. It
	// is closed with done, or at the lane's next watch if that is sooner.
	brief   chan struct{} // nil if the only caller sends the round itself
	unbrief sync.Once

	done chan struct{}
	// Set before done is closed.
	replies replies
	err     error
}

// replies has a text for each item of a batch, and Redis's clock if it was asked for.
type replies struct {
	texts   []string
	now     int64   // Unix milliseconds
	refused []error // for each item; nil if Redis refused none
}

func (r *replies) refuse(err error, items ...int) {
	if r.refused == nil {
		r.refused = make([]error, len(r.texts))
	}
	for _, i := range items {
		r.refused[i] = err
	}
}

func failedRound(err error) *round {
	r := &round{err: err}
	r.over.Store(true)
	return r
}

// timeLeft counts down a timeout of silence, given the lane's last reply. Time spent in a
// queue that keeps moving is not silence: a burst must not look like an outage.
func (r *round) timeLeft(replied time.Duration) time.Duration {
	timeout := r.node.conn.timeout
	heard := min(max(r.began, replied), r.began+maxQueueTimeouts*timeout)
	if r.sent != 0 {
		heard = min(heard, r.sent)
	}
	return heard + timeout - uptime()
}

func (r *round) end(replies replies, err error) {
	if r.ended.Swap(true) {
		return
	}
	r.replies, r.err = replies, err
	r.node.report(r.began, r.key, cmp.Or(err, cmp.Or(replies.refused...)))
	r.over.Store(true)
	close(r.done)
	r.endBrief()
}

func (r *round) endBrief() {
	if r.brief != nil {
		r.unbrief.Do(func() { close(r.brief) })
	}
}

func (r *round) Deadline() (time.Time, bool) {
	return epoch.Add(r.sent + r.node.conn.timeout), true
}

func (r *round) Done() <-chan struct{} { return r.done }

func (r *round) Err() error {
	select {
	case <-r.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func (r *round) Value(key any) any { return r.node.conn.ctx.Value(key) }

// A ticket is one item's place in a round.
type ticket struct {
	round *round
	index int
}

// wait returns the item's reply, and Redis's clock if the round asked for it.
func (t ticket) wait(ctx context.Context) (text string, now int64, err error) {
	r := t.round
	if !r.over.Load() && r.brief != nil && outlasts(ctx, 2*watchEvery) {
		<-r.brief
	}
	if !r.over.Load() {
		select {
		case <-r.done:
		case <-ctx.Done():
			return "", 0, ctx.Err()
		}
	}
	if r.err != nil {
		return "", 0, r.err
	}
	if r.replies.refused != nil && r.replies.refused[t.index] != nil {
		return "", 0, r.replies.refused[t.index]
	}
	return r.replies.texts[t.index], r.replies.now, nil
}

func outlasts(ctx context.Context, d time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline) > d
}
