package cacheguard

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/internal/keys"
	"github.com/cacheguard/cacheguard/internal/notice"
	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
	"github.com/cacheguard/cacheguard/internal/value"
)

// Client is a cache of values of type V by keys of type K. It is safe for concurrent
// use. Make one for each kind of row, and keep it for the life of the process.
type Client[K comparable, V any] struct {
	*parts
	name   string
	loader Loader[K, V]
	closed atomic.Bool

	// In the order of a lookup. A part that is off is nil, and its methods do nothing.
	keys     *keyspace[K]
	hot      *hotKeys[K]
	local    *localTier[K, V]
	writer   *writer
	filter   *filter
	remote   *redisTier[K, V]
	refresh  *refresher[K, V]
	misses   *rebuilder[K, V]
	degrader *degrader[K, V]

	values  *values[K, V]
	warmer  *warmer[K, V]
	batches batchPool[K, V]
}

// parts is what every part of a cache shares.
type parts struct {
	conn         *store.Conn
	bus          *store.Bus
	tasks        *task.Group
	stats        *counters
	owed         owed
	log          *notice.Log
	redisTimeout time.Duration
}

// New returns a cache that keeps its entries in rdb, under "cg:name:". Every client with
// the same name and Redis is an instance of one cache. New succeeds while Redis is
// down; its error lists every bad option.
func New[K comparable, V any](rdb redis.UniversalClient, name string, opts ...Option) (*Client[K, V], error) {
	cfg, f := configure[K, V](rdb, name, opts)
	names := store.NewNames(cfg.prefix, name)
	encoder, err := keys.New(names.Entries(), f.keyText)
	cfg.refuse(err)
	codec, err := value.New[V](cfg.codec)
	cfg.refuse(err)
	if err := cfg.err(); err != nil {
		return nil, err
	}

	p := &parts{tasks: task.NewGroup(), stats: &counters{}, log: notice.New(cfg.logger.With("cache", name)), redisTimeout: cfg.redisTimeout}
	p.conn = store.Connect(rdb, names, cfg.redisTimeout, p.log)
	shared := store.NewFilter(p.conn)

	c := &Client[K, V]{parts: p, name: name, loader: f.load}
	c.keys = &keyspace[K]{names: names, encoder: encoder, validator: f.validate, tags: f.tags}
	c.values = newValues(p, cfg, codec, f.ttl)
	c.hot = newHotKeys[K](cfg.hotKeys)
	c.local = newLocalTier(cfg, c.keys, c.values, f.clone)
	c.writer = newWriter(p, cfg, store.NewWriter(p.conn, shared), c.local.changes())
	c.filter = newFilter(p, cfg, shared, c.keys.scanned(f.scan))
	c.remote = newRedisTier(p, cfg, c.values)
	c.misses = newRebuilder(p, cfg, c.values)
	background := newBackground(cfg)
	c.refresh = newRefresher(p, cfg, background, c.misses)
	c.degrader = newDegrader(cfg, c.remote, c.misses, f.fallback)
	c.warmer = &warmer[K, V]{p, background, c.keys, c.remote, c.misses, &c.batches}
	p.bus = listen(p.conn, c.misses.calls.Wake, c.misses.calls.WakeAll, c.local.changes())
	return c, nil
}

// Get returns the cached value of key, or loads and stores it. A nil loader means the
// one from [WithLoader]. The value is the caller's own copy. If the row does not
// exist, the error matches [ErrNotFound].
func (c *Client[K, V]) Get(ctx context.Context, key K, load Loader[K, V]) (V, error) {
	one := [1]lookup[K, V]{{key: key}}
	err := c.get(ctx, &one, load)
	return one[0].Value, err
}

// GetEntry is [Client.Get], and also says where the value came from.
func (c *Client[K, V]) GetEntry(ctx context.Context, key K, load Loader[K, V]) (Entry[V], error) {
	one := [1]lookup[K, V]{{key: key}}
	err := c.get(ctx, &one, load)
	return one[0].Entry, err
}

// get leaves its answer in place, as each copy of a value is felt in a local hit.
func (c *Client[K, V]) get(ctx context.Context, one *[1]lookup[K, V], load Loader[K, V]) error {
	src, err := c.source(load, nil)
	if err != nil {
		return err
	}
	c.resolve(ctx, one[:], src)
	return one[0].err
}

// GetMany returns the values of keys, and loads all the misses with one call. Absent
// keys are left out. On an error the map still holds what was found.
func (c *Client[K, V]) GetMany(ctx context.Context, keys []K, load BatchLoader[K, V]) (map[K]V, error) {
	found := make(map[K]V, len(keys))
	src, err := c.source(nil, load)
	if err != nil {
		return found, err
	}
	batch := c.batches.get(keys)
	defer c.batches.put(batch)
	c.resolve(ctx, batch.lookups, src)
	for i := range batch.lookups {
		if l := &batch.lookups[i]; l.state == answered {
			found[l.key] = l.Value
		} else if l.state == failed {
			err = cmp.Or(err, l.err)
		}
	}
	return found, err
}

// Peek returns what Get would return without a load, and never starts one. Otherwise
// its error matches [ErrNotCached].
func (c *Client[K, V]) Peek(ctx context.Context, key K) (V, error) {
	one := [1]lookup[K, V]{{key: key}}
	if c.closed.Load() {
		return one[0].Value, ErrClosed
	}
	c.resolve(ctx, one[:], source[K, V]{})
	return one[0].Value, one[0].err
}

// resolve is the lookup. Each step settles the lookups that it can, and leaves the
// rest to the next. Without a source it only peeks.
func (c *Client[K, V]) resolve(ctx context.Context, lookups []lookup[K, V], src source[K, V]) {
	caller := scopeOf(ctx)
	c.keys.validate(lookups)
	if caller.bypasses() {
		c.values.loadDirectly(ctx, lookups, src)
		return
	}
	c.hot.record(lookups)
	c.keys.refuseOwn(lookups, caller, c.parts)
	if c.local.get(lookups, c.stats) {
		return
	}

	// In this order, so that any load which the call may share began after the moment
	// that its answer is filed under in the local tier.
	began := c.local.now()
	since := c.misses.calls.Now()
	c.keys.locate(ctx, lookups)
	c.owed.screen(lookups)
	c.filter.screen(ctx, lookups, src.exists())
	if !src.exists() || !c.misses.skipsRead() {
		c.remote.read(ctx, lookups)
	}
	if src.exists() {
		c.refresh.start(ctx, lookups, src)
		c.degrader.rebuild(ctx, lookups, request[K, V]{source: src, since: since})
		c.filter.audit(ctx, lookups)
		c.degrader.rescue(ctx, lookups)
	}
	c.local.put(lookups, began)
	c.values.conclude(lookups)
}

func (c *Client[K, V]) source(one Loader[K, V], many BatchLoader[K, V]) (source[K, V], error) {
	if one == nil && many == nil {
		one = c.loader
	}
	src := source[K, V]{one, many}
	if c.closed.Load() {
		return src, ErrClosed
	}
	if !src.exists() {
		return src, errNoLoader
	}
	return src, nil
}

// Name returns the name given to [New].
func (c *Client[K, V]) Name() string { return c.name }

// Close ends background work, fails running loads with [ErrClosed] and gives up their
// leases, within a few Redis timeouts. It makes a last try at pending invalidations,
// and its error matches [ErrNotInvalidated] if any are left. It leaves the Redis client
// open. A second call does nothing.
func (c *Client[K, V]) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.tasks.Stop(c.redisTimeout)
	ctx, cancel := context.WithTimeout(context.Background(), 2*c.redisTimeout)
	defer cancel()
	c.conn.Insist()
	err := c.writer.flush(ctx)
	c.conn.Close()
	c.local.close()
	if err != nil {
		return fmt.Errorf("closing %s with %d invalidations left: %w", c.name, c.owed.count(), err)
	}
	return nil
}
