// Package contender puts cacheguard and its peers behind one interface, each
// set up as its own documentation says.
package contender

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
)

// Name identifies a library and its set-up.
type Name string

// The tuned set-ups decode with goccy/go-json's fastest path. go-zero and
// sturdyc have no setting for their encoding or their pipelining.
const (
	Cacheguard        Name = "cacheguard"
	GoRedisCache      Name = "go-redis/cache"
	GoZero            Name = "go-zero"
	Rueidisaside      Name = "rueidisaside"
	Sturdyc           Name = "sturdyc"
	GoRedisCacheTuned Name = "go-redis/cache tuned"
	RueidisasideTuned Name = "rueidisaside tuned"
)

// Tuned reports whether n goes beyond the set-up of its README.
func (n Name) Tuned() bool { return n == GoRedisCacheTuned || n == RueidisasideTuned }

// ErrAbsent is how a source and every Cache say that a row does not exist.
var ErrAbsent = sql.ErrNoRows

// ExpectAbsent turns anything but an absence, success too, into an error.
func ExpectAbsent(err error) error {
	if errors.Is(err, ErrAbsent) {
		return nil
	}
	return errors.Join(errors.New("an absent id was not reported as absent"), err)
}

// Cache is one instance of an application's cache, with its own connections.
type Cache[K comparable, V any] interface {
	Get(ctx context.Context, key K) (V, error)
	Set(ctx context.Context, key K, value V) error
	Delete(ctx context.Context, key K) error
	Close() error
}

// Source is the database behind a Cache.
type Source[K comparable, V any] struct {
	Load func(context.Context, K) (V, error)
	Key  func(K) string // for the peers, whose keys are strings
}

// Config is what a benchmark may vary.
type Config struct {
	Addrs     []string // several mean a Cluster
	Dial      func(ctx context.Context, network, addr string) (net.Conn, error)
	Namespace string        // instances with the same one share their entries
	TTL       time.Duration // 30 minutes if zero
	Local     bool          // turns on the in-process tier, where there is one

	KeepStale time.Duration       // sturdyc: refresh early, and keep entries this long past the TTL
	Options   []cacheguard.Option // cacheguard
}

// localEntries leaves every in-process tier room for all the keys.
const localEntries = 100_000

func (c Config) ttl() time.Duration { return cmp.Or(c.TTL, 30*time.Minute) }

// Redis returns a go-redis client with its default settings.
func (c Config) Redis() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: c.Addrs, Dialer: c.Dial})
}

// Open starts one instance.
func Open[K comparable, V any](name Name, config Config, source Source[K, V]) (Cache[K, V], error) {
	p := peer[K, V]{source, config.Namespace + ":", config.ttl()}
	switch name {
	case Cacheguard:
		return OpenGuarded(config, source.Load)
	case GoRedisCache, GoRedisCacheTuned:
		return openGoRedisCache(p, config, name.Tuned()), nil
	case GoZero:
		return openGoZero(p, config)
	case Rueidisaside, RueidisasideTuned:
		return openRueidisaside(p, config, name.Tuned())
	case Sturdyc:
		return openSturdyc(p, config), nil
	default:
		return nil, fmt.Errorf("no contender is named %q", name)
	}
}

// peer is what the adapters of all four peers need.
type peer[K comparable, V any] struct {
	Source[K, V]
	prefix string
	ttl    time.Duration
}

func (p *peer[K, V]) key(key K) string { return p.prefix + p.Key(key) }
