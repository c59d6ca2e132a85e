package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/internal/faultnet"
)

// errandTimeout bounds the first check of the server, and each tidying up.
const errandTimeout = 3 * time.Second

// server is the Redis that the sale runs on. It may be in use by others.
type server struct {
	options redis.Options
	mini    *miniredis.Miniredis // nil with a real server
	prefix  string               // begins every key of this run, and of no other
}

// connect checks the server at rawURL, or starts miniredis if that is empty.
func connect(ctx context.Context, rawURL string) (*server, error) {
	s := &server{prefix: "flashsale-" + strings.ToLower(rand.Text()[:12])}
	if rawURL == "" {
		return s, s.startMiniredis()
	}

	options, err := redis.ParseURL(rawURL)
	if err != nil {
		// A url.Error would repeat the URL, password and all.
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err
		}
		return nil, fmt.Errorf("bad -redis URL (%w); write it as redis://[user:password@]host:port[/db]", err)
	}
	s.options = *options
	return s, s.check(ctx)
}

func (s *server) startMiniredis() error {
	mini, err := miniredis.Run()
	if err != nil {
		return fmt.Errorf("starting miniredis: %w", err)
	}
	s.mini, s.options.Addr = mini, mini.Addr()

	// Its TTLs stand still unless they are moved. ClockTTL would do that too, but
	// by sorting every key for every command, at more cost than the cache itself.
	go func() {
		for last := time.Now(); mini.Ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			elapsed := time.Since(last)
			mini.FastForward(elapsed)
			last = last.Add(elapsed)
		}
	}()
	return nil
}

// check deletes two keys that do not exist. That changes nothing, but unlike
// PING it is refused by a replica and by a node of a Cluster.
func (s *server) check(ctx context.Context) error {
	err := s.errand(ctx, func(ctx context.Context, rdb *redis.Client) error {
		return rdb.Del(ctx, s.prefix+"-a", s.prefix+"-b").Err()
	})
	if _, refused := errors.AsType[redis.Error](err); refused {
		return fmt.Errorf("%v refused us (%w); -redis needs a writable standalone server, and its password if it has one", s, err)
	}
	if err != nil {
		return fmt.Errorf("cannot reach %v (%w); start it, or leave out -redis to use miniredis", s, err)
	}
	return nil
}

func (s *server) String() string {
	if s.mini != nil {
		return "miniredis, in this process (-redis URL takes a real server)"
	}
	return "Redis at " + s.options.Addr
}

// dial opens a real connection, with TLS if the URL asks for it.
func (s *server) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return redis.NewDialer(&s.options)(ctx, network, addr)
}

// client connects through network. Both sides get the same settings.
func (s *server) client(network *faultnet.Network) *redis.Client {
	options := s.options
	options.Dialer = network.Dial
	// By default go-redis spends about 400 ms on each command that is refused a
	// connection. Plain cache-aside has no breaker to spare it that wait.
	options.DialerRetries, options.MaxRetries = 1, -1
	return redis.NewClient(&options)
}

// removeKeys deletes what this run has stored, even after an interrupt.
func (s *server) removeKeys(ctx context.Context) error {
	pattern := s.prefix + "*"
	err := s.errand(context.WithoutCancel(ctx), func(ctx context.Context, rdb *redis.Client) error {
		pipe := rdb.Pipeline()
		keys := rdb.Scan(ctx, 0, pattern, 10_000).Iterator()
		for key := range keys.Vals(ctx) {
			pipe.Del(ctx, key)
		}
		_, err := pipe.Exec(ctx)
		return errors.Join(keys.Err(), err)
	})
	if err != nil {
		return fmt.Errorf("keys that match %s may be left in %v: %w", pattern, s, err)
	}
	return nil
}

func (s *server) Close() {
	if s.mini != nil {
		s.mini.Close()
	}
}

// errand runs do on a connection of its own, and gives up after errandTimeout.
func (s *server) errand(ctx context.Context, do func(context.Context, *redis.Client) error) error {
	options := s.options
	options.ContextTimeoutEnabled = true
	rdb := redis.NewClient(&options)
	defer rdb.Close()
	ctx, cancel := context.WithTimeout(ctx, errandTimeout)
	defer cancel()
	return do(ctx, rdb)
}
