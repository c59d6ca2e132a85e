package contender

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"slices"
	"time"

	goccy "github.com/goccy/go-json"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
)

// nullMarker is how rueidisaside's README caches an absence.
const nullMarker = "_nil_"

type aside[K comparable, V any] struct {
	peer[K, V]
	client rueidisaside.CacheAsideClient
	encode func(any) ([]byte, error)
	decode func(string) (V, error)
}

// openRueidisaside needs Config.Local wherever callers can miss the same key:
// its waiters are woken by the messages of client-side caching.
func openRueidisaside[K comparable, V any](p peer[K, V], config Config, tuned bool) (Cache[K, V], error) {
	c := &aside[K, V]{peer: p, encode: json.Marshal, decode: func(reply string) (value V, err error) {
		err = json.Unmarshal([]byte(reply), &value)
		return value, err
	}}
	option := rueidis.ClientOption{InitAddress: slices.Clone(config.Addrs), DisableCache: !config.Local}
	if tuned {
		c.encode, c.decode = goccy.Marshal, Decode[V]
		option.PipelineMultiplex, option.MaxFlushDelay = -1, 20*time.Microsecond
	}
	if config.Dial != nil {
		option.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return config.Dial(ctx, "tcp", addr)
		}
	}
	var err error
	c.client, err = rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: option})
	return c, err
}

func (c *aside[K, V]) Get(ctx context.Context, key K) (value V, err error) {
	reply, err := c.client.Get(ctx, c.ttl, c.key(key), func(ctx context.Context, _ string) (string, error) {
		loaded, err := c.Load(ctx, key)
		if errors.Is(err, ErrAbsent) {
			return nullMarker, nil
		}
		if err != nil {
			return "", err
		}
		data, err := c.encode(loaded)
		return rueidis.BinaryString(data), err
	})
	switch {
	case err != nil:
		return value, err
	case reply == nullMarker:
		return value, ErrAbsent
	default:
		return c.decode(reply)
	}
}

// Set is a plain SET on the underlying client, as rueidisaside has none.
func (c *aside[K, V]) Set(ctx context.Context, key K, value V) error {
	data, err := c.encode(value)
	if err != nil {
		return err
	}
	client := c.client.Client()
	return client.Do(ctx, client.B().Set().Key(c.key(key)).Value(rueidis.BinaryString(data)).Px(c.ttl).Build()).Error()
}

func (c *aside[K, V]) Delete(ctx context.Context, key K) error { return c.client.Del(ctx, c.key(key)) }

func (c *aside[K, V]) Close() error {
	c.client.Close()
	return nil
}
