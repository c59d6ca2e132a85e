package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	// strikesToOpen is how many rounds of commands must fail, each begun after the
	// last one failed and with no reply in between, before a node counts as down.
	// One stall of this process fails everything in flight, but is only one round.
	strikesToOpen = 2
	probeInterval = 100 * time.Millisecond
)

var epoch = time.Now()

// uptime is a monotonic clock that fits in an atomic.
func uptime() time.Duration { return time.Since(epoch) }

// A node is one Redis server: a lane for each kind of command, and a breaker.
type node struct {
	conn *Conn
	addr string // empty for Conn.first

	reads lane[string]
	calls lane[call]
	bits  lane[bit]

	open    atomic.Pointer[error] // why the breaker is open, or nil
	replied atomic.Int64          // the uptime of the last reply
	delay   atomic.Int64          // about the quickest of the recent round trips

	mu      sync.Mutex
	strikes int
	struck  time.Duration
}

func newNode(c *Conn, addr string) *node {
	n := &node{conn: c, addr: addr}
	n.reads = lane[string]{node: n, send: c.sendReads, route: func(key string) string { return key }, places: map[string]int{}}
	n.calls = lane[call]{node: n, send: c.sendCalls, route: call.route, weigh: call.size}
	n.bits = lane[bit]{node: n, send: sendBits, route: func(b bit) string { return b.key }}
	return n
}

// measure follows a quick round trip at once and slow ones by degrees, since most of
// those are slow from load and not from distance.
func (n *node) measure(trip time.Duration) {
	delay := n.delay.Load()
	n.delay.Store(min(int64(trip), delay+delay/64+int64(time.Microsecond)))
}

// senders returns how many batches a lane may have in flight.
func (n *node) senders() int {
	return min(max(int(n.delay.Load()/int64(delayPerSender)), nearSenders), farSenders)
}

// refusal returns why the node must not be tried, or nil.
func (n *node) refusal() error {
	if cause := n.open.Load(); cause != nil && !n.conn.insists.Load() {
		return *cause
	}
	return nil
}

// report tells the breaker how a batch that began at the given uptime ended. The key
// is one that the node holds.
func (n *node) report(began time.Duration, key string, err error) {
	if err != nil {
		n.conn.failed.Add(1)
	}
	if !errors.Is(err, ErrUnavailable) {
		n.replied.Store(int64(uptime()))
		if err != nil {
			n.conn.explain(err)
		}
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	replied := time.Duration(n.replied.Load())
	if replied > n.struck {
		n.strikes = 0
	}
	if began < replied || began < n.struck || n.open.Load() != nil {
		return
	}
	n.struck = uptime()
	if n.strikes++; n.strikes >= strikesToOpen {
		n.open.Store(new(fmt.Errorf("%w (%w)", err, ErrBreakerOpen)))
		n.conn.down.Add(1)
		n.conn.tasks.Go(func() { n.watch(key, err) })
	}
}

// watch probes the node until it answers, so that no caller has to.
func (n *node) watch(key string, cause error) {
	c, log := n.conn, n.conn.log.Logger
	if n.addr != "" {
		log = log.With("node", n.addr)
	}
	log.Warn("Redis is unavailable; reads go to the source until it is back", "error", cause)
	for !n.answers(key) {
		if !task.Pause(c.ctx, probeInterval, nil) {
			return
		}
	}
	n.replied.Store(int64(uptime()))
	n.open.Store(nil)
	c.down.Add(-1)
	log.Info("Redis is back")
}

// answers goes by key and not by address, so that it finds a node's successor.
func (n *node) answers(key string) bool {
	c := n.conn
	ctx, cancel := context.WithTimeout(c.ctx, c.timeout)
	defer cancel()
	if c.cluster != nil {
		c.cluster.ReloadState(ctx)
	}
	return !errors.Is(classify(c.client(uptime()).StrLen(ctx, key).Err()), ErrUnavailable)
}

func containsAny(err error, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(err.Error(), part) })
}
