package contender

import (
	"context"
	"strings"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
	"github.com/zeromicro/go-zero/core/logx"
	"github.com/zeromicro/go-zero/core/stores/cache"
	"github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
)

type goZero[K comparable, V any] struct {
	peer[K, V]
	cache cache.Cache
}

// Importing go-zero is enough for it to print statistics once a minute, into the report.
func init() { logx.Disable() }

var goZeroInstances atomic.Int32

func openGoZero[K comparable, V any](p peer[K, V], config Config) (Cache[K, V], error) {
	// go-zero keeps one pool for each spelling of an address. Zeros before the
	// port give an instance connections of its own, as a process would have.
	zeros := strings.Repeat("0", int(goZeroInstances.Add(1)))
	conf := redis.RedisConf{
		Host: strings.Replace(config.Addrs[0], ":", ":"+zeros, 1),
		Type: redis.NodeType,
		// Redis 7.0 refuses CLIENT SETINFO, which would trip go-zero's breaker.
		DisableIdentity: true,
	}
	var options []redis.Option
	if config.Dial != nil {
		options = append(options, redis.WithHook(dialHook(config.Dial)))
	}
	rds, err := redis.NewRedis(conf, options...)
	if err != nil {
		return nil, err
	}
	node := cache.NewNode(rds, syncx.NewSingleFlight(), cache.NewStat(config.Namespace), ErrAbsent, cache.WithExpiry(p.ttl))
	return &goZero[K, V]{p, node}, nil
}

func (c *goZero[K, V]) Get(ctx context.Context, key K) (V, error) {
	var value V
	err := c.cache.TakeCtx(ctx, &value, c.key(key), func(any) (err error) {
		value, err = c.Load(ctx, key)
		return err
	})
	return value, err
}

func (c *goZero[K, V]) Set(ctx context.Context, key K, value V) error {
	return c.cache.SetCtx(ctx, c.key(key), value)
}

func (c *goZero[K, V]) Delete(ctx context.Context, key K) error {
	return c.cache.DelCtx(ctx, c.key(key))
}

// Close has nothing to call: go-zero's pools last as long as the process.
func (c *goZero[K, V]) Close() error { return nil }

// dialHook is the only way to give go-zero a dialer.
type dialHook goredis.DialHook

func (h dialHook) DialHook(goredis.DialHook) goredis.DialHook { return goredis.DialHook(h) }

func (dialHook) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook { return next }

func (dialHook) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}
