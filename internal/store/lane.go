package store

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A lane has this many batches in flight at once, by its node's distance. More
	// make batches smaller, and fewer leave callers waiting out the network's delay.
	nearSenders, farSenders = 3, 8
	delayPerSender          = 60 * time.Microsecond
	// A batch is full at either limit, so that it neither holds Redis for long nor
	// outlasts the timeout on the wire.
	maxBatchItems = 256
	maxBatchBytes = 1 << 20
	// watchEvery bounds how late a waiting caller notices that its context was cancelled.
	watchEvery = 10 * time.Millisecond
)

// A lane carries one kind of command to one node. Commands queue while round trips
// are in flight, and a queue leaves as one batch as soon as a sender is free: there
// is no timer to wait for.
type lane[Q any] struct {
	node  *node
	send  func(ctx context.Context, rdb redis.UniversalClient, items []Q, timed bool) (replies, error)
	route func(Q) string // the key that picks the node
	weigh func(Q) int    // the bytes that an item sends; nil if they are few

	mu      sync.Mutex
	queue   []*batch[Q] // not sent yet; only the last takes more items
	sent    []*batch[Q]
	senders int
	stuck   int // senders whose batch has timed out
	pace    pace
	places  map[string]int // where the last batch has each key; nil if items never repeat
	watched bool           // watch is due to run
}

type batch[Q any] struct {
	round
	items []Q
	bytes int
	timed bool
}

// exchange queues items on their nodes' lanes and appends a ticket for each.
func exchange[Q any](ctx context.Context, c *Conn, pick func(*node) *lane[Q], items []Q, timed bool, tickets []ticket) []ticket {
	// Handing a lone command to another goroutine halves its rate. The caller can
	// send it if its deadline is far enough for the worst case, a read that begins just
	// before the round ends.
	inline := c.prompt && outlasts(ctx, 2*c.timeout)
	if c.cluster == nil {
		return pick(c.first).add(items, timed, inline, tickets)
	}
	route := pick(c.first).route
	for i := range items {
		tickets = pick(c.nodeOf(route(items[i]))).add(items[i:i+1], timed, inline && len(items) == 1, tickets)
	}
	return tickets
}

// add never puts an item in a batch that has left. That batch might have been read
// before a write that the item's caller has seen confirmed.
func (l *lane[Q]) add(items []Q, timed, inline bool, tickets []ticket) []ticket {
	if err := l.node.refusal(); err != nil {
		refused := failedRound(err)
		for range items {
			tickets = append(tickets, ticket{round: refused})
		}
		return tickets
	}
	l.mu.Lock()
	queued := len(l.queue)
	for i := range items {
		tickets = append(tickets, l.place(items[i], timed, len(items)-i))
	}
	if inline && l.senders == 0 && len(l.queue) == 1 && l.pace.quick() {
		l.senders++
		l.sendNext()
		l.senders--
		queued = 0
	} else {
		for _, b := range l.queue[queued:] {
			b.brief = make(chan struct{})
		}
	}
	// A batch that was already waiting has had its sender started. A few senders that
	// are stuck on dead connections must not close the lane.
	recruits := min(len(l.queue)-queued, l.node.senders()+min(l.stuck, farSenders)-l.senders)
	l.senders += max(recruits, 0)
	l.mu.Unlock()
	for range recruits {
		if !l.node.conn.tasks.Go(l.drain) {
			go l.drain() // a Write that outlives Close must still invalidate
		}
	}
	return tickets
}

func (l *lane[Q]) place(item Q, timed bool, coming int) ticket {
	var b *batch[Q]
	if n := len(l.queue); n > 0 {
		b = l.queue[n-1]
	}
	if b == nil || len(b.items) >= maxBatchItems || b.bytes >= maxBatchBytes {
		b = &batch[Q]{items: make([]Q, 0, min(coming+8*l.senders, maxBatchItems))}
		b.node, b.key, b.began, b.done = l.node, l.route(item), uptime(), make(chan struct{})
		l.queue = append(l.queue, b)
		clear(l.places)
		if !l.watched {
			l.watched = true
			time.AfterFunc(min(watchEvery, l.node.conn.timeout), l.watch)
		}
	}
	b.timed = b.timed || timed
	// The first item is not listed, so a lone caller pays nothing for the map.
	if l.places != nil && len(b.items) > 0 {
		key := l.route(item)
		if i, listed := l.places[key]; listed || key == b.key {
			return ticket{&b.round, i}
		}
		l.places[key] = len(b.items)
	}
	b.items = append(b.items, item)
	b.bytes += l.pace.replySize
	if l.weigh != nil {
		b.bytes += l.weigh(item)
	}
	return ticket{&b.round, len(b.items) - 1}
}

func (l *lane[Q]) pop() *batch[Q] {
	b := l.queue[0]
	l.queue[0] = nil
	if len(l.queue) == 1 {
		l.queue = l.queue[:0] // keeps the room
	} else {
		l.queue = l.queue[1:]
	}
	return b
}

func (l *lane[Q]) drain() {
	for more := true; more; {
		// Callers that can run now are about to queue. Letting them go first makes
		// batches larger exactly when processor time is what is scarce.
		runtime.Gosched()
		l.mu.Lock()
		if more = len(l.queue) > 0; more {
			// A lone caller gets the lane back at once, to send its next command itself.
			more = l.sendNext() > 1 || len(l.queue) > 0
		}
		if !more {
			l.senders--
		}
		l.mu.Unlock()
	}
}

// sendNext sends the first batch of the queue and returns its size. It unlocks the lane meanwhile.
func (l *lane[Q]) sendNext() int {
	b, now := l.pop(), uptime()
	b.sent, l.sent = now, append(l.sent, b)
	l.mu.Unlock()

	r, err := l.send(&b.round, l.node.conn.client(now), b.items, b.timed)
	if err == nil {
		l.node.measure(uptime() - now)
	}
	b.end(r, classify(err))

	l.mu.Lock()
	l.pace.note(now, l.node.conn.timeout, r, err)
	if i := slices.Index(l.sent, b); i >= 0 {
		l.sent = slices.Delete(l.sent, i, i+1)
	} else {
		l.stuck--
	}
	return len(b.items)
}

// watch ends the batches that have timed out, and runs again while any are left. One
// timer for the lane spares each round trip the cost of its own.
func (l *lane[Q]) watch() {
	var overdue []*batch[Q]
	next := min(watchEvery, l.node.conn.timeout)
	expired := func(b *batch[Q]) bool {
		if left := b.timeLeft(l.pace.replied); left > 0 {
			next = min(next, left)
			return false
		}
		overdue = append(overdue, b)
		return true
	}
	l.mu.Lock()
	for _, b := range slices.Concat(l.sent, l.queue) {
		b.endBrief()
	}
	l.sent = slices.DeleteFunc(l.sent, expired)
	l.stuck += len(overdue)
	// Only from the front, where the oldest are: places belongs to the last.
	for len(l.queue) > 0 && expired(l.queue[0]) {
		l.pop()
	}
	if l.watched = len(l.sent)+len(l.queue) > 0; l.watched {
		time.AfterFunc(next, l.watch)
	}
	l.mu.Unlock()
	for _, b := range overdue {
		b.end(replies{}, errTimeout)
	}
}
