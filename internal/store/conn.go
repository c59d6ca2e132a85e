package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/internal/notice"
	"github.com/cacheguard/cacheguard/internal/task"
)

// ErrUnavailable is matched by every error that is not a reply from Redis.
var ErrUnavailable = errors.New("redis is unavailable")

// ErrBreakerOpen is also matched when a node was not even tried, so no time was spent.
var ErrBreakerOpen = errors.New("breaker open")

var errTimeout = fmt.Errorf("%w: no reply within the Redis timeout", ErrUnavailable)

// maxNodes bounds the nodes remembered from a Cluster whose addresses keep changing.
const maxNodes = 2048

// clusterClient is the part of [redis.ClusterClient] that reveals its nodes.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// Conn is a cache's way to Redis.
type Conn struct {
	Names
	rdb     redis.UniversalClient
	cluster clusterClient // nil for a single server
	timeout time.Duration
	log     *notice.Log
	tasks   *task.Group
	ctx     context.Context

	id      string // tells this Conn's leases and messages from others'
	nonces  atomic.Uint64
	failed  atomic.Uint64
	insists atomic.Bool

	// prompt says that a call to client returns within the timeout by itself, so
	// a caller can make it on its own goroutine.
	prompt bool
	clone  atomic.Pointer[clone]

	first  *node       // the only node, or all of a Cluster until it is mapped
	mapped atomic.Bool // the Cluster's slots are known
	nodes  sync.Map    // from address to *node
	met    atomic.Int64
	down   atomic.Int64
}

// Connect wraps rdb. It does not wait for Redis.
func Connect(rdb redis.UniversalClient, names Names, timeout time.Duration, log *notice.Log) *Conn {
	c := &Conn{Names: names, rdb: rdb, timeout: timeout, log: log, tasks: task.NewGroup(), id: rand.Text()[:12]}
	// The user's client-side cache would answer with entries that a write has removed.
	c.ctx = redis.WithoutCache(c.tasks.Context())
	c.first = newNode(c, "")
	c.cluster, _ = rdb.(clusterClient)
	switch rdb := rdb.(type) {
	case *redis.Client:
		c.prompt = rdb.Options().ReadTimeout >= 0 // negative means no socket deadlines
	case *redis.ClusterClient:
		c.prompt = rdb.Options().ContextTimeoutEnabled
	}
	if c.cluster != nil {
		c.tasks.Go(c.mapCluster)
	}
	return c
}

// Close ends the connection's goroutines. Commands can still be sent.
func (c *Conn) Close() { c.tasks.Stop(c.timeout) }

// Insist makes every later command try its node, whatever the breaker says.
func (c *Conn) Insist() { c.insists.Store(true) }

// Failures returns the number of round trips that have failed.
func (c *Conn) Failures() uint64 { return c.failed.Load() }

// NodesDown returns the number of nodes whose breaker is open.
func (c *Conn) NodesDown() int { return int(c.down.Load()) }

// nonce returns text that no call anywhere has returned before.
func (c *Conn) nonce() string { return c.id + strconv.FormatUint(c.nonces.Add(1), 36) + "." }

type clone struct {
	client *redis.Client
	made   time.Duration
}

// client returns the user's client, with our timeout on its sockets where go-redis
// allows that. Such a clone shares the pool but copies the hooks, so it is made
// anew from time to time.
func (c *Conn) client(now time.Duration) redis.UniversalClient {
	rdb, ok := c.rdb.(*redis.Client)
	if !ok || !c.prompt {
		return c.rdb
	}
	latest := c.clone.Load()
	if latest == nil || now-latest.made > 100*time.Millisecond {
		latest = &clone{rdb.WithTimeout(c.timeout), now}
		c.clone.Store(latest)
	}
	return latest.client
}

// mapCluster makes go-redis learn the slots. Until it has, MasterForKey can block,
// so callers must not use it.
func (c *Conn) mapCluster() {
	for failures := 1; ; failures++ {
		if _, err := c.cluster.MasterForKey(c.ctx, c.base); err == nil {
			c.mapped.Store(true)
			return
		}
		if !task.Pause(c.ctx, task.Backoff(failures, 50*time.Millisecond, time.Second), nil) {
			return
		}
	}
}

func (c *Conn) nodeOf(key string) *node {
	if !c.mapped.Load() {
		return c.first
	}
	master, err := c.cluster.MasterForKey(c.ctx, key)
	if err != nil {
		return c.first
	}
	addr := master.Options().Addr
	known, ok := c.nodes.Load(addr)
	if !ok {
		if c.met.Add(1)%maxNodes == 0 {
			c.nodes.Clear()
		}
		known, _ = c.nodes.LoadOrStore(addr, newNode(c, addr))
	}
	return known.(*node) //nolint:forcetypeassert // nothing else is stored
}

// within runs a command that no lane can carry, and gives up on it after the timeout.
func within[T any](ctx context.Context, c *Conn, f func(context.Context) (T, error)) (zero T, err error) {
	if err := c.first.refusal(); err != nil && c.cluster == nil {
		return zero, err
	}
	type outcome struct {
		value T
		err   error
	}
	limit, cancel := context.WithTimeout(c.ctx, c.timeout)
	defer cancel()
	done := make(chan outcome, 1)
	c.tasks.Go(func() {
		value, err := f(limit)
		done <- outcome{value, classify(err)}
	})
	select {
	case o := <-done:
		return o.value, o.err
	case <-limit.Done():
		return zero, errTimeout
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// classify marks an error that is not Redis's own reply with [ErrUnavailable].
func classify(err error) error {
	if err == nil || isReply(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// explain logs a refusal by Redis, once for each cause.
func (c *Conn) explain(err error) {
	switch {
	case redis.IsAuthError(err):
		c.log.Once("Redis rejects the credentials, so every read goes to the source; check the client's username and password", "error", err)
	case redis.IsPermissionError(err), containsAny(err, "ACL failure", "can't run this command", "can't access"):
		c.log.Once("the Redis user lacks a permission; docs/operations.md has the ACL rule", "error", err)
	case redis.IsOOMError(err), containsAny(err, "OOM command"):
		c.log.Once("Redis is full, so nothing new is cached; give it memory or an eviction policy", "error", err)
	case redis.IsReadOnlyError(err):
		c.log.Once("Redis is read-only, so nothing new is cached and invalidations wait", "error", err)
	default:
		c.log.Once("Redis refuses commands", "error", err)
	}
}
