package store

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	heartbeat = 500 * time.Millisecond
	// silence is how long without an echo before the subscription counts as lost.
	silence = 3 * heartbeat
)

// Listener receives what other instances announce. Its functions must not block.
type Listener struct {
	// Wake says that a lease on key, for which somebody waits, has ended.
	Wake func(key string)
	// Change says that an entry, a tag or [Names.All] was invalidated. If it is nil
	// the bus neither receives changes nor watches for silence.
	Change func(key string)
	// Gap says that messages may have been missed.
	Gap func()
}

// Bus is a cache's subscription. It opens on first use, and reopens by itself.
type Bus struct {
	conn   *Conn
	listen Listener
	echo   string // the channel of this instance's heartbeat

	open  sync.Once
	tried chan struct{} // signalled when a subscription has succeeded or failed
	live  atomic.Bool
}

// NewBus returns a bus that is not open yet.
func NewBus(conn *Conn, listen Listener) *Bus {
	return &Bus{conn: conn, listen: listen, echo: conn.base + "#echo:" + conn.id, tried: make(chan struct{}, 1)}
}

// Live reports whether messages are known to arrive.
func (b *Bus) Live() bool { return b.live.Load() }

// Open subscribes in the background, unless that has been done.
func (b *Bus) Open() {
	b.open.Do(func() {
		b.conn.tasks.Go(b.run)
		if b.listen.Change != nil {
			b.conn.tasks.Go(b.beat)
		}
	})
}

// Await opens the bus and gives its first attempt up to the Redis timeout.
func (b *Bus) Await() {
	b.Open()
	task.Pause(b.conn.ctx, b.conn.timeout, b.tried)
}

func (b *Bus) run() {
	c := b.conn
	for failures := 1; ; failures++ {
		err := b.subscribe()
		task.Signal(b.tried)
		wasLive := b.live.Swap(false)
		switch {
		case c.ctx.Err() != nil:
			return
		case redis.IsAuthError(err):
			c.explain(err)
		case isReply(err):
			c.log.Once("Redis refuses SUBSCRIBE, so waiters poll and the local tier is emptied twice a second; docs/operations.md has the ACL rule", "error", err)
		case wasLive && b.listen.Change != nil:
			c.log.Once("the subscription to other instances' writes was lost; the local tier is emptied when it is back", "error", err)
		}
		if wasLive {
			failures = 1
		}
		if !task.Pause(c.ctx, task.Backoff(failures, 20*time.Millisecond, time.Second), nil) {
			return
		}
	}
}

// subscribe delivers messages until the first error. Left to itself go-redis would
// reconnect, and hide the gap.
func (b *Bus) subscribe() error {
	c := b.conn
	// On Cluster the first channel picks the node, so a random one avoids a dead node.
	channels := []string{c.base + "#" + rand.Text(), c.wakeChannel()}
	var patience time.Duration
	if b.listen.Change != nil {
		channels, patience = append(channels, c.changeChannel(), b.echo), silence
	}
	sub := c.rdb.Subscribe(c.ctx)
	defer sub.Close()
	defer context.AfterFunc(c.ctx, func() { _ = sub.Close() })() // a read ignores the context
	if err := sub.Subscribe(c.ctx, channels...); err != nil {
		return err
	}
	for heard := uptime(); ; {
		timeout := patience
		if patience > 0 {
			timeout = max(heard+patience-uptime(), time.Nanosecond)
		}
		received, err := sub.ReceiveTimeout(c.ctx, timeout)
		if err != nil {
			return err
		}
		switch m := received.(type) {
		case *redis.Subscription:
			if m.Count == len(channels) {
				heard = uptime()
				b.listen.Gap()
				b.live.Store(true)
				task.Signal(b.tried)
			}
		case *redis.Message:
			sender, key, _ := strings.Cut(m.Payload, " ")
			switch {
			case m.Channel == b.echo:
				heard = uptime()
			case m.Channel == c.wakeChannel():
				b.listen.Wake(key)
			case m.Channel == c.changeChannel() && sender != c.id:
				b.listen.Change(key)
			}
		}
	}
}

// beat sends a heartbeat the way that real messages travel. A PING would also be
// answered by a master that has been replaced and hears no more writes.
func (b *Bus) beat() {
	c := b.conn
	for task.Pause(c.ctx, heartbeat, nil) {
		deaf := !b.live.Load()
		// On Cluster the key picks the node that publishes, and one may be down.
		for range 4 {
			_, _, err := c.run(c.ctx, call{script: echoScript, key: c.base + "#" + rand.Text()})[0].wait(c.ctx)
			if err != nil && !isReply(err) && c.cluster != nil {
				continue
			}
			// While Redis is away nobody can confirm a write. If it answers and we
			// are deaf, others can.
			if deaf && (err == nil || isReply(err)) {
				b.listen.Gap()
			}
			break
		}
	}
}
