package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/value"
)

// maxDuration stands in for any longer duration, so that sums of them cannot overflow.
const maxDuration = 20 * 365 * 24 * time.Hour

// config is the options of one cache, and what is wrong with them.
type config struct {
	name     string
	problems []error
	// funcs holds the options' typed functions, by option. An Option cannot name K or V.
	funcs map[string]any

	ttl, loadTimeout, redisTimeout     time.Duration
	logical, staleIfError, softTimeout time.Duration
	replicaLag                         time.Duration
	nullTTL                            *time.Duration
	jitter, refreshAhead               float64

	strategy string
	whenHeld whenHeld

	maxLoads     int
	failureRatio float64
	cooldown     time.Duration
	guards       []Guard

	perSecond float64
	burst     int
	caller    func(context.Context) string

	localEntries int
	localTTL     time.Duration

	bloomCapacity uint
	bloomRate     float64
	bloomRebuild  time.Duration

	hotKeys  int
	notFound []error
	codec    codec.Codec
	prefix   string
	logger   *slog.Logger
	clock    func() time.Time
}

// funcs is the typed functions of a cache. Each is nil unless its option was given.
type funcs[K comparable, V any] struct {
	ttl      func(K, V) time.Duration
	clone    func(V) V
	fallback func(context.Context, K, error) (V, error)
	validate func(K) error
	scan     Scan[K]
	tags     func(K) []string
	load     Loader[K, V]
	keyText  func(K) string
}

func configure[K comparable, V any](rdb redis.UniversalClient, name string, opts []Option) (*config, funcs[K, V]) {
	c := &config{
		name: name, funcs: map[string]any{}, prefix: "cg", logger: slog.Default(),
		ttl: 30 * time.Minute, jitter: 0.2, maxLoads: 32, loadTimeout: 30 * time.Second, redisTimeout: 500 * time.Millisecond,
	}
	for _, opt := range opts {
		if c.require(opt != nil, "an option is nil") {
			opt(c)
		}
	}
	var f funcs[K, V]
	c.bind("WithTTLFunc", &f.ttl)
	c.bind("WithClone", &f.clone)
	c.bind("WithFallback", &f.fallback)
	c.bind("WithValidator", &f.validate)
	c.bind("WithBloom", &f.scan)
	c.bind("WithTags", &f.tags)
	c.bind("WithLoader", &f.load)
	c.bind("WithKeyFunc", &f.keyText)
	if f.keyText != nil && value.Flat[K]() { // no built-in spelling takes a float
		f.validate = refusingNaN(f.validate)
	}

	c.require(name != "", `the name is empty; name the cache after what it holds, such as "product"`)
	if v := reflect.ValueOf(rdb); c.require(v.IsValid() && (v.Kind() != reflect.Pointer || !v.IsNil()), "the Redis client is nil") {
		_, ring := rdb.(interface{ SetAddrs(addrs map[string]string) })
		c.require(!ring, "a redis.Ring moves keys between shards when one fails, so a deleted value could come back; use a single server, Sentinel or Cluster")
	}
	c.require(c.softTimeout == 0 || c.staleIfError != 0, "WithSoftTimeout: needs WithStaleIfError, which keeps the value that it returns")
	c.require(c.softTimeout < c.loadTimeout || c.softTimeout == 0, "WithSoftTimeout(%v): must be below WithLoadTimeout(%v)", c.softTimeout, c.loadTimeout)
	c.require(c.bloomRebuild == 0 || c.funcs["WithBloom"] != nil, "WithBloomRebuild: needs WithBloom")
	c.require(c.funcs["WithClone"] == nil || c.localTTL != 0, "WithClone: needs WithLocal; values from any other tier are always copies")
	return c, f
}

// require notes a problem unless ok, which it returns.
func (c *config) require(ok bool, format string, args ...any) bool {
	if !ok {
		c.refuse(fmt.Errorf(format, args...))
	}
	return ok
}

func (c *config) refuse(err error) {
	if err != nil {
		c.problems = append(c.problems, fmt.Errorf("cacheguard: %s: %w", c.name, err))
	}
}

func (c *config) err() error { return errors.Join(c.problems...) }

func (c *config) duration(option string, d time.Duration) time.Duration {
	c.require(d >= time.Millisecond, "%s(%v): must be at least 1ms; a duration needs a unit, as in 300*time.Second", option, d)
	return min(d, maxDuration)
}

func (c *config) staleness(option string, d time.Duration) time.Duration {
	if d == Forever {
		return d
	}
	return c.duration(option, d)
}

func (c *config) choose(strategy string, held whenHeld) {
	c.require(c.strategy == "" || c.strategy == strategy, "%s and %s: a cache has one rebuild strategy; keep one", c.strategy, strategy)
	c.strategy, c.whenHeld = strategy, held
}

// keep is how long an entry stays in Redis after it expires.
func (c *config) keep() time.Duration { return max(c.logical, c.staleIfError) }

func (c *config) now() func() time.Time {
	if c.clock == nil {
		return time.Now
	}
	return c.clock
}

func typed[F any](option string, f F, isNil bool) Option {
	return func(c *config) {
		c.require(!isNil, "%s: the function is nil", option)
		c.funcs[option] = f
	}
}

func (c *config) bind[F any](option string, dst *F) {
	if given := c.funcs[option]; given != nil {
		var ok bool
		*dst, ok = given.(F)
		c.require(ok, "%s: got a %T, but this cache needs a %T", option, given, *dst)
	}
}
