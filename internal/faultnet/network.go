// Package faultnet breaks the connections of one go-redis client on demand,
// leaving the server and its other clients alone.
//
//	var network faultnet.Network
//	rdb := redis.NewClient(&redis.Options{Addr: addr, Dialer: network.Dial})
//	network.Down()
package faultnet

import (
	"context"
	"net"
	"sync"
	"syscall"
	"time"
)

// Network dials connections and applies its faults to all of them, present and
// future. Faults add up until Restore. The zero value is a healthy network, and
// every method is safe for concurrent use.
type Network struct {
	// Dialer opens the real connection, and defaults to a plain net.Dialer.
	// Faults depend on reading commands, so TLS belongs in here.
	Dialer func(ctx context.Context, network, addr string) (net.Conn, error)

	// mu also guards the state of each conn, so that one signal covers every
	// reason for a held read or write to look again.
	mu      sync.Mutex
	faults  faults
	conns   map[*conn]struct{}
	changed chan struct{} // nil while nobody waits
}

type faults struct {
	down   bool
	frozen bool
	muted  bool
	delay  time.Duration
	lose   int
}

// Dial has the signature of redis.Options.Dialer.
func (n *Network) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	if n.current().down {
		return nil, refused
	}
	dial := n.Dialer
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	inner, err := dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, network: n}
	if !n.adopt(c) {
		_ = inner.Close()
		return nil, refused
	}
	return c, nil
}

// Down closes every connection and refuses new ones, like a dead server.
func (n *Network) Down() {
	n.update(func() { n.faults.down = true })
	n.Cut()
}

// Freeze makes reads and writes hang until their deadline, Close or Restore.
// Dials succeed, as they do when a server's process is stopped.
func (n *Network) Freeze() { n.update(func() { n.faults.frozen = true }) }

// Delay holds each reply and each published message for d after it arrives.
// Commands still run at once.
func (n *Network) Delay(d time.Duration) { n.update(func() { n.faults.delay = d }) }

// LoseReplies lets the next count commands run on the server and then breaks
// their connections, so that go-redis sends them again. A pipeline counts once
// and a repeat counts too. Handshakes, topology look-ups and traffic on
// subscribed connections do not count.
func (n *Network) LoseReplies(count int) { n.update(func() { n.faults.lose = count }) }

// MuteSubscriptions withholds everything from connections that have subscribed,
// without an error. As with TCP, what was withheld arrives after Restore if the
// connection is still open; call Cut first to lose it.
func (n *Network) MuteSubscriptions() { n.update(func() { n.faults.muted = true }) }

// Restore ends every fault.
func (n *Network) Restore() { n.update(func() { n.faults = faults{} }) }

// Cut closes the present connections. New ones are not affected.
func (n *Network) Cut() {
	var conns map[*conn]struct{}
	n.update(func() { conns, n.conns = n.conns, nil })
	for c := range conns {
		c.cut()
	}
}

// adopt reports false if Down overtook the dial.
func (n *Network) adopt(c *conn) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.faults.down {
		return false
	}
	if n.conns == nil {
		n.conns = make(map[*conn]struct{})
	}
	n.conns[c] = struct{}{}
	return true
}

func (n *Network) current() faults {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.faults
}

// update runs change under the lock and wakes whatever is being held.
func (n *Network) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}

// nextChange needs n.mu.
func (n *Network) nextChange() <-chan struct{} {
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}
