package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

// A place is where a row's Redis is.
type place int

const (
	loopback place = iota
	distant
	cluster
)

// linkDelay leaves room for the timer's lateness and for loopback itself, in a
// round trip of about 0.6 ms. The report gives what it came to.
const linkDelay = 520 * time.Microsecond

// A stage is a new Redis for one row, and the clients that were opened on it.
type stage struct {
	servers   server.Group
	link      *server.Link // nil unless distant
	roundTrip time.Duration
	clients   []io.Closer
	spaces    int
}

func newStage(ctx context.Context, p place) (*stage, error) {
	if p == cluster {
		servers, err := server.StartCluster(ctx, 3)
		return &stage{servers: servers}, err
	}
	single, err := server.Start(ctx)
	if err != nil {
		return nil, err
	}
	st := &stage{servers: server.Group{single}}
	if p == distant {
		if err := st.moveAway(ctx); err != nil {
			st.close()
			return nil, err
		}
	}
	return st, nil
}

func (st *stage) moveAway(ctx context.Context) (err error) {
	if st.link, err = server.NewLink(ctx, linkDelay); err != nil {
		return err
	}
	rdb := st.raw()
	pings := make([]time.Duration, 201)
	for i := range pings {
		began := time.Now()
		if err := rdb.Ping(ctx).Err(); err != nil {
			return err
		}
		pings[i] = time.Since(began)
	}
	slices.Sort(pings)
	st.roundTrip = pings[len(pings)/2]
	return nil
}

func (st *stage) close() {
	for _, c := range st.clients {
		_ = c.Close()
	}
	if st.link != nil {
		st.link.Close()
	}
	st.servers.Stop()
}

// config leads to this stage's Redis, under a namespace that nobody has yet.
func (st *stage) config(options ...cacheguard.Option) contender.Config {
	st.spaces++
	config := contender.Config{Addrs: st.servers.Addrs(), Namespace: fmt.Sprint("product", st.spaces), Options: options}
	if st.link != nil {
		config.Dial = st.link.Dial
	}
	return config
}

// raw returns go-redis itself.
func (st *stage) raw() redis.UniversalClient {
	rdb := st.config().Redis()
	st.clients = append(st.clients, rdb)
	return rdb
}

// admin is for setting up and inspecting a single Redis.
func (st *stage) admin() *redis.Client { return st.servers[0].Client }

type guarded = contender.Guarded[int64, catalog.Product]

func (st *stage) guarded(config contender.Config, load cacheguard.Loader[int64, catalog.Product]) (*guarded, error) {
	cache, err := contender.OpenGuarded(config, load)
	if err == nil {
		st.clients = append(st.clients, cache)
	}
	return cache, err
}

// commandStats is INFO commandstats, by command.
type commandStats map[string]commandStat

type commandStat struct{ calls, micros int64 }

func (c commandStats) add(command string, more commandStat) {
	c[command] = commandStat{c[command].calls + more.calls, c[command].micros + more.micros}
}

func (st *stage) resetCounters(ctx context.Context) error {
	if st.link != nil {
		st.link.Held()
	}
	for _, s := range st.servers {
		if err := s.Client.ConfigResetStat(ctx).Err(); err != nil {
			return err
		}
	}
	return nil
}

func (st *stage) readCounters(ctx context.Context, into *sample) error {
	if st.link != nil {
		into.held = st.link.Held()
	}
	into.commands = commandStats{}
	for _, s := range st.servers {
		info, err := s.Client.InfoMap(ctx, "commandstats").Result()
		if err != nil {
			return err
		}
		for name, line := range info["Commandstats"] {
			var stat commandStat
			if _, err := fmt.Sscanf(line, "calls=%d,usec=%d", &stat.calls, &stat.micros); err != nil {
				return fmt.Errorf("reading %s:%s: %w", name, line, err)
			}
			into.commands.add(strings.TrimPrefix(name, "cmdstat_"), stat)
		}
	}
	delete(into.commands, "config|resetstat")
	return nil
}
