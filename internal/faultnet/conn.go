package faultnet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// conn serves one reader and one writer at a time, as go-redis needs.
type conn struct {
	net.Conn
	network *Network

	// Guarded by network.mu.
	ended         error // io.EOF once cut, net.ErrClosed once closed
	readDeadline  time.Time
	writeDeadline time.Time
	subscribed    bool
	awaitingReply bool
	loseReply     bool

	// Owned by the reader.
	unread  []byte    // taken from the server, but held past a deadline
	arrived time.Time // when the reply being read began to arrive
}

// Read applies the faults after the real read, because a subscriber is already
// blocked in there when one is switched on.
func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		if err := c.holdRead(); err != nil {
			return 0, err
		}
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	n, readErr := c.Conn.Read(p)
	if n > 0 {
		if lose := c.noteReply(); lose {
			c.drain()
			c.cut()
		}
	}
	if err := c.holdRead(); err != nil {
		c.unread = bytes.Clone(p[:n])
		return 0, err
	}
	return n, readErr
}

func (c *conn) Write(p []byte) (int, error) {
	if err := c.holdWrite(); err != nil {
		return 0, err
	}
	c.noteRequest(classify(p))
	return c.Conn.Write(p)
}

func (c *conn) noteRequest(kind request) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.awaitingReply = true
	c.subscribed = c.subscribed || kind == subscribe
	if f := &c.network.faults; f.lose > 0 && kind == command && !c.subscribed && !c.loseReply {
		f.lose--
		c.loseReply = true
	}
}

func (c *conn) noteReply() (lose bool) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	// A long reply takes many reads, and is delayed only once.
	if c.awaitingReply || c.subscribed {
		c.arrived = time.Now()
	}
	c.awaitingReply = false
	return c.loseReply
}

// drain lets the server finish a long pipeline. Closing on the first reply
// would reset the connection and discard the commands not yet read.
func (c *conn) drain() {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, c.Conn)
	}
}

func (c *conn) holdRead() error {
	return c.hold(&c.readDeadline, func(f faults) time.Duration {
		if f.frozen || f.muted && c.subscribed {
			return forever
		}
		return time.Until(c.arrived.Add(f.delay))
	})
}

func (c *conn) holdWrite() error {
	return c.hold(&c.writeDeadline, func(f faults) time.Duration {
		if f.frozen {
			return forever
		}
		return 0
	})
}

// forever only has to be long: hold asks again when it is over.
const forever = time.Hour

// hold blocks while remaining is positive. It reads deadline and calls
// remaining under the lock.
func (c *conn) hold(deadline *time.Time, remaining func(faults) time.Duration) error {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for c.ended == nil {
		wait := remaining(n.faults)
		if wait <= 0 {
			return nil
		}
		if !deadline.IsZero() {
			if wait = min(wait, time.Until(*deadline)); wait <= 0 {
				return os.ErrDeadlineExceeded
			}
		}
		changed := n.nextChange()
		n.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(wait):
		}
		n.mu.Lock()
	}
	return c.ended
}

func (c *conn) Close() error { return c.end(net.ErrClosed) }

// cut looks to the client as if the server had hung up.
func (c *conn) cut() { _ = c.end(io.EOF) }

func (c *conn) end(reason error) error {
	var open bool
	c.network.update(func() {
		open, c.ended = c.ended == nil, reason
		delete(c.network.conns, c)
	})
	if !open {
		return nil
	}
	return c.Conn.Close()
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.setDeadline(&c.readDeadline, t, c.Conn.SetReadDeadline)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline(&c.writeDeadline, t, c.Conn.SetWriteDeadline)
}

func (c *conn) setDeadline(deadline *time.Time, t time.Time, set func(time.Time) error) error {
	var ended error
	c.network.update(func() { *deadline, ended = t, c.ended })
	if ended != nil {
		return ended
	}
	return set(t)
}

// SyscallConn lets go-redis's pool see that an idle connection has ended.
// Otherwise each one would use up a retry, and commands would fail after Restore.
func (c *conn) SyscallConn() (syscall.RawConn, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.ended != nil {
		return nil, c.ended
	}
	if socket, ok := c.Conn.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return noSocket{}, nil
}

// noSocket gives the pool nothing to object to in a TLS or in-memory connection.
type noSocket struct{}

func (noSocket) Control(func(uintptr)) error    { return nil }
func (noSocket) Read(func(uintptr) bool) error  { return nil }
func (noSocket) Write(func(uintptr) bool) error { return nil }
