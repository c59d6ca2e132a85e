package cacheguard

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/store"
)

// Option configures a cache. [New] checks every option, including that the types of
// its functions are the cache's own, and reports each bad one by name.
type Option func(*config)

// Forever keeps entries in Redis without a TTL, when given to [WithLogicalExpire] or
// [WithStaleIfError].
const Forever time.Duration = store.Forever

// WithTTL sets how long a value is fresh. The default is 30 minutes.
func WithTTL(d time.Duration) Option {
	return func(c *config) {
		c.require(d != Forever, "WithTTL(Forever): a value must expire; use WithLogicalExpire(Forever) to keep it in Redis")
		c.ttl = c.duration("WithTTL", d)
	}
}

// WithTTLFunc gives each value its own TTL, in place of [WithTTL]. A value whose TTL
// is zero or less is returned but not stored.
func WithTTLFunc[K comparable, V any](ttl func(K, V) time.Duration) Option {
	return typed("WithTTLFunc", ttl, ttl == nil)
}

// WithJitter shortens each TTL, in every tier, by a random share of up to fraction,
// so that keys stored together do not expire together. The default is 0.2.
func WithJitter(fraction float64) Option {
	return func(c *config) {
		c.require(fraction >= 0 && fraction < 1, "WithJitter(%v): must be at least 0 and below 1", fraction)
		c.jitter = fraction
	}
}

// WithLocal adds an in-process tier of up to maxEntries values and null markers, and
// about 128 MiB at most. An entry stays for ttl or its remaining freshness,
// whichever is less. Writes on other instances reach it by message, so it lags them
// by that message's trip, and by at most ttl when cut off.
func WithLocal(maxEntries int, ttl time.Duration) Option {
	return func(c *config) {
		c.require(maxEntries > 0, "WithLocal(%d, %v): maxEntries must be at least 1", maxEntries, ttl)
		c.localEntries, c.localTTL = maxEntries, c.duration("WithLocal", ttl)
	}
}

// WithClone tells the local tier how to copy a value for each caller. Without it the
// tier copies by reflection or, where that cannot work, decodes anew. A function that
// returns its argument shares one value among all callers, who must then not change it.
func WithClone[V any](clone func(V) V) Option { return typed("WithClone", clone, clone == nil) }

// WithMaxLoads sets how many loader calls run at once. Up to 10,000 more wait, within
// the load timeout, and the rest get [ErrOverloaded]. Background loads use at most a
// third, but at least one. The default is 32.
func WithMaxLoads(n int) Option {
	return func(c *config) {
		c.require(n > 0, "WithMaxLoads(%d): must be at least 1", n)
		c.maxLoads = min(n, 1<<30)
	}
}

// WithLoadTimeout bounds a load, including its wait for a slot. The default is 30 seconds.
func WithLoadTimeout(d time.Duration) Option {
	return func(c *config) { c.loadTimeout = c.duration("WithLoadTimeout", d) }
}

// WithRedisTimeout bounds the wait for a silent Redis, whatever the client's own
// timeouts and retries are. The default is 500 milliseconds.
func WithRedisTimeout(d time.Duration) Option {
	return func(c *config) { c.redisTimeout = c.duration("WithRedisTimeout", d) }
}

// WithLoadBreaker refuses loads with [ErrOverloaded] for cooldown, once at least 10
// have ended in the last 10 seconds and failureRatio of them failed. Then one load
// tests the source. Absence is not a failure.
func WithLoadBreaker(failureRatio float64, cooldown time.Duration) Option {
	return func(c *config) {
		c.require(failureRatio > 0 && failureRatio <= 1, "WithLoadBreaker(%v, %v): failureRatio must be above 0 and at most 1", failureRatio, cooldown)
		c.failureRatio, c.cooldown = failureRatio, c.duration("WithLoadBreaker", cooldown)
	}
}

// WithStaleIfError returns a value that expired up to maxStale ago when its load fails
// or is refused. A deleted value is never returned.
func WithStaleIfError(maxStale time.Duration) Option {
	return func(c *config) { c.staleIfError = c.staleness("WithStaleIfError", maxStale) }
}

// WithSoftTimeout also returns the expired value when its load takes longer than d.
// The load carries on. It needs [WithStaleIfError].
func WithSoftTimeout(d time.Duration) Option {
	return func(c *config) { c.softTimeout = c.duration("WithSoftTimeout", d) }
}

// WithFallback answers a caller whose load failed or was refused, and for whom there
// is no stale value. It gets the load's error. Its value is never stored.
func WithFallback[K comparable, V any](fallback func(context.Context, K, error) (V, error)) Option {
	return typed("WithFallback", fallback, fallback == nil)
}

// WithMutex runs one load for each key in the whole fleet; other callers wait and are
// woken. It is the default strategy.
func WithMutex() Option {
	return func(c *config) { c.choose("WithMutex", waitForHolder) }
}

// WithSingleflight runs one load for each key in each process, and never waits for
// another process.
func WithSingleflight() Option {
	return func(c *config) { c.choose("WithSingleflight", loadToo) }
}

// WithLogicalExpire returns a value that expired up to maxStale ago at once, while one
// instance reloads it in the background. A cold key loads as under [WithMutex].
func WithLogicalExpire(maxStale time.Duration) Option {
	return func(c *config) {
		c.choose("WithLogicalExpire", waitForHolder)
		c.logical = c.staleness("WithLogicalExpire", maxStale)
	}
}

// WithRefreshAhead reloads a value in the background when it is read in the last
// fraction of its TTL.
func WithRefreshAhead(fraction float64) Option {
	return func(c *config) {
		c.require(fraction > 0 && fraction < 1, "WithRefreshAhead(%v): must be above 0 and below 1", fraction)
		c.refreshAhead = fraction
	}
}

// WithHotKeys samples reads, so that [Client.HotKeys] can name the n hottest keys.
func WithHotKeys(n int) Option {
	return func(c *config) {
		c.require(n > 0 && n <= 10_000, "WithHotKeys(%d): must be from 1 to 10000", n)
		c.hotKeys = n
	}
}

// WithNullTTL sets how long absence is cached; zero turns that off. The default is one
// minute, or the TTL if that is less.
func WithNullTTL(d time.Duration) Option {
	return func(c *config) {
		if c.nullTTL = new(d); d != 0 {
			c.nullTTL = new(c.duration("WithNullTTL", d))
		}
	}
}

// WithNotFound adds errors by which a loader reports absence, such as an ORM's own.
func WithNotFound(errs ...error) Option {
	return func(c *config) {
		for _, err := range errs {
			c.require(err != nil, "WithNotFound(nil): each error must be non-nil")
		}
		c.notFound = append(c.notFound, errs...)
	}
}

// WithValidator refuses a key before any I/O. The caller's error matches
// [ErrInvalidKey] and the validator's own.
func WithValidator[K comparable](validate func(K) error) Option {
	return typed("WithValidator", validate, validate == nil)
}

// WithBloom answers [ErrNotFound], without a load, for keys that were never in the
// source. scan must give every key that is there. On the first read one instance
// builds the filter for the fleet; until then everything is let through. A row
// inserted later is visible once [Client.Delete], [Client.Write] or [Client.Set] has
// named it. The filter grows if the scan gives more than capacity keys.
func WithBloom[K comparable](capacity uint, falsePositiveRate float64, scan Scan[K]) Option {
	return func(c *config) {
		typed("WithBloom", scan, scan == nil)(c)
		const call = "WithBloom(%d, %v): "
		if c.require(capacity > 0, call+"capacity must be at least 1", capacity, falsePositiveRate) &&
			c.require(falsePositiveRate > 0 && falsePositiveRate < 1, call+"the rate must be above 0 and below 1", capacity, falsePositiveRate) {
			c.require(filterBits(capacity, falsePositiveRate) <= store.MaxFilterBits,
				call+"the filter would be larger than a Redis string (512 MiB); lower the capacity or raise the rate", capacity, falsePositiveRate)
		}
		c.bloomCapacity, c.bloomRate = capacity, falsePositiveRate
	}
}

// WithBloomRebuild sets how often the filter is rebuilt, which drops the keys of
// deleted rows. The default is one hour. It needs [WithBloom].
func WithBloomRebuild(every time.Duration) Option {
	return func(c *config) { c.bloomRebuild = c.duration("WithBloomRebuild", every) }
}

// WithRateLimit limits how often loads are started: for each caller that by names, or
// for the whole client if by is nil. Hits, and joining a load under way, are free. A
// refused caller gets [ErrOverloaded]. The 100,000 most active callers are remembered.
func WithRateLimit(perSecond float64, burst int, by func(context.Context) string) Option {
	return func(c *config) {
		c.require(perSecond > 0 && burst > 0, "WithRateLimit(%v, %d): perSecond and burst must be above 0", perSecond, burst)
		c.perSecond, c.burst, c.caller = perSecond, burst, by
	}
}

// WithReplicaLag is for loaders that read from a replica up to d behind. What is loaded
// within d of a write is dropped when d ends, even if the writer has exited. Give it
// to every instance.
func WithReplicaLag(d time.Duration) Option {
	return func(c *config) { c.replicaLag = c.duration("WithReplicaLag", d) }
}

// WithTags names the tags of a key, for [Client.DeleteTag]. It must give the same tags
// on every call and every instance.
func WithTags[K comparable](tags func(K) []string) Option {
	return typed("WithTags", tags, tags == nil)
}

// WithLoader sets the loader for calls that pass nil. The batch methods call it for one
// key after another, each a load of its own, so they are much faster with a batch loader.
func WithLoader[K comparable, V any](load Loader[K, V]) Option {
	return typed("WithLoader", load, load == nil)
}

// WithGuard runs guard around every load, inside the load timeout, the breaker and the
// load limit. Of several guards the first is outermost.
func WithGuard(guard Guard) Option {
	return func(c *config) {
		c.require(guard != nil, "WithGuard(nil): must be a function; MaxLoads(n) needs n of at least 1")
		c.guards = append(c.guards, guard)
	}
}

// WithCodec sets the encoding of values. The default is JSON, with checks that it loses
// nothing; with any explicit codec, that is the codec's business.
func WithCodec(encoding codec.Codec) Option {
	return func(c *config) {
		c.require(encoding != nil, "WithCodec(nil): must be a codec, such as codec.JSON()")
		c.codec = encoding
	}
}

// WithKeyFunc sets the text of a key. Keys with the same text share an entry. By default
// keys may be integers, strings, booleans, text marshalers, and arrays and structs of those.
func WithKeyFunc[K comparable](text func(K) string) Option {
	return typed("WithKeyFunc", text, text == nil)
}

// WithPrefix replaces "cg" in Redis keys, which are prefix:name:key.
func WithPrefix(prefix string) Option {
	return func(c *config) {
		c.prefix = strings.TrimSuffix(prefix, ":")
		c.require(c.prefix != "", "WithPrefix(%q): must not be empty, or the cache's keys could collide with yours", prefix)
		c.require(!strings.Contains(prefix, "{}"), "WithPrefix(%q): must not contain {}, which turns off hash tags on Cluster", prefix)
	}
}

// WithLogger sets where changes of state are logged; calls never are. The default is
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) {
		c.require(logger != nil, "WithLogger(nil): must be a logger; use slog.New(slog.DiscardHandler) for silence")
		c.logger = logger
	}
}

// WithClock is for tests that move time. It replaces [time.Now] in the local tier, the
// rate limit and the back-off of refreshes; all other ages are by Redis's clock.
// Package cachetest moves both.
func WithClock(now func() time.Time) Option {
	return func(c *config) {
		c.require(now != nil, "WithClock(nil): must be a function")
		c.clock = now
	}
}
