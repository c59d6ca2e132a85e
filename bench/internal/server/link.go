package server

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"
)

// Link makes a server seem distant by holding back everything sent to it.
//
// It is not a proxy, whose extra reads and writes would take processor time in
// proportion to a client's packets and so favour the clients that batch. Each
// write still costs one system call, later, and a connection can have any
// number of writes on their way.
type Link struct {
	delay   time.Duration
	packets chan packet
	stop    context.CancelFunc

	sent, held atomic.Int64
}

type packet struct {
	to      net.Conn
	data    []byte
	written time.Time
}

// NewLink returns a link that adds delay to each round trip.
func NewLink(ctx context.Context, delay time.Duration) (*Link, error) {
	timer, err := newFineTimer()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	l := &Link{delay: delay, packets: make(chan packet, 1<<12), stop: stop}
	go l.deliver(ctx, timer)
	return l, nil
}

// deliver needs only a queue: under one delay, packets fall due in order.
func (l *Link) deliver(ctx context.Context, timer fineTimer) {
	defer func() { _ = timer.Close() }()
	for {
		select {
		case <-ctx.Done():
			return
		case p := <-l.packets:
			var err error
			if wait := l.delay - time.Since(p.written); wait > 0 {
				err = timer.sleep(wait)
			}
			l.sent.Add(1)
			l.held.Add(int64(time.Since(p.written)))
			if err == nil {
				_, err = p.to.Write(p.data)
			}
			if err != nil {
				_ = p.to.Close() // the client learns of it from its next read
			}
		}
	}
}

// Dial connects through the link.
func (l *Link) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return delayedConn{conn.(*net.TCPConn), l}, nil
}

// Held returns the mean delay that packets really had since the last call.
func (l *Link) Held() time.Duration {
	return time.Duration(l.held.Swap(0) / max(l.sent.Swap(0), 1))
}

// Close ends delivery. Close the clients first.
func (l *Link) Close() { l.stop() }

// delayedConn embeds the concrete type so that go-redis still finds
// SyscallConn, and makes the health check that it makes on a real network.
type delayedConn struct {
	*net.TCPConn
	link *Link
}

func (c delayedConn) Write(data []byte) (int, error) {
	c.link.packets <- packet{c.TCPConn, bytes.Clone(data), time.Now()}
	return len(data), nil
}
