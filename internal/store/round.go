package store

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
)

// maxQueueTimeouts bounds, in Redis timeouts, the wait behind a node that answers
// but cannot keep up.
const maxQueueTimeouts = 10

// A round is the life of one batch, from its first item to its replies.
//
// By default go-redis ignores a context while it reads, so the round keeps the time
// itself and releases its callers without the sender. It is also the context of its
// commands, which stops go-redis from retrying them once nobody waits.
type round struct {
	node  *node
	key   string // of the first item
	began time.Duration
	sent  atomic.Int64 // an uptime; zero while queued
	timer atomic.Pointer[time.Timer]
	ended atomic.Bool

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

func failedRound(err error) *round { return &round{done: closed, err: err} }

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (r *round) begin(n *node, key string) {
	r.node, r.key, r.began, r.done = n, key, uptime(), make(chan struct{})
	r.timer.Store(time.AfterFunc(n.conn.timeout, r.expire))
}

// expire ends the round after a timeout of silence. Time spent queueing behind a
// node that keeps answering is not silence: a burst must not look like an outage.
func (r *round) expire() {
	timeout := r.node.conn.timeout
	heard := min(max(r.began, time.Duration(r.node.replied.Load())), r.began+maxQueueTimeouts*timeout)
	if sent := time.Duration(r.sent.Load()); sent != 0 {
		heard = min(heard, sent)
	}
	if left := heard + timeout - uptime(); left > 0 {
		r.timer.Store(time.AfterFunc(left, r.expire))
		return
	}
	r.end(replies{}, errTimeout)
}

func (r *round) end(replies replies, err error) {
	if r.ended.Swap(true) {
		return
	}
	if timer := r.timer.Load(); timer != nil {
		timer.Stop()
	}
	r.replies, r.err = replies, err
	r.node.report(r.began, r.key, cmp.Or(err, cmp.Or(replies.refused...)))
	close(r.done)
}

func (r *round) Deadline() (time.Time, bool) {
	return epoch.Add(time.Duration(r.sent.Load()) + r.node.conn.timeout), true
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
	if _, hurried := ctx.Deadline(); !hurried {
		// The round's timeout bounds this, and it costs much less than a select.
		<-r.done
	} else {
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
