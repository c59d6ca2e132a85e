package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

type action int

const (
	redisHit action = iota
	localHit
	coldMiss
	nullHit
	setting
	deleting
)

// A job is work that any contender can do. The zero job is one caller's Redis
// hits on the catalogue, with uniform keys.
type job struct {
	action    action
	callers   int
	data      dataset
	keys      int
	zipf      bool
	instances int
	units     int
	options   []cacheguard.Option
}

var allPeers = []contender.Name{
	contender.GoRedisCache, contender.GoZero, contender.Rueidisaside, contender.Sturdyc,
	contender.GoRedisCacheTuned, contender.RueidisasideTuned,
}

// beside enters cacheguard and these peers.
func (j job) beside(peers ...contender.Name) []entrant {
	return append([]entrant{j.as(string(contender.Cacheguard))}, j.by(peers...)...)
}

func (j job) by(names ...contender.Name) []entrant {
	entrants := make([]entrant, len(names))
	for i, name := range names {
		entrants[i] = entrant{string(name), name.Tuned(), func(ctx context.Context, st *stage) (work, error) {
			return j.open(ctx, st, name)
		}}
	}
	return entrants
}

// as enters cacheguard under another name, for rows that compare it with itself.
func (j job) as(name string) entrant {
	e := j.by(contender.Cacheguard)[0]
	e.name = name
	return e
}

func (j job) open(ctx context.Context, st *stage, name contender.Name) (work, error) {
	config := st.config(j.options...)
	// rueidisaside's miss path is built on its client-side cache.
	isAside := name == contender.Rueidisaside || name == contender.RueidisasideTuned
	config.Local = j.action == localHit || j.action == coldMiss && isAside

	var loads atomic.Int64
	clients := make([]client, max(j.instances, 1))
	for i := range clients {
		var err error
		if clients[i], err = cmp.Or(j.data, products).connect(ctx, name, config, &loads); err != nil {
			return work{}, err
		}
		st.clients = append(st.clients, clients[i])
	}
	fill, timed := j.ops(clients[0])
	keys := cmp.Or(j.keys, catalog.Rows)
	w := work{op: timed, callers: j.callers, units: j.units, ids: draw(keys, j.zipf)}
	if len(clients) > 1 {
		w.op = func(ctx context.Context, id int64) error {
			_, timed := j.ops(clients[id%int64(len(clients))])
			return timed(ctx, id)
		}
	}
	w.verify = func(_ context.Context, s sample) error { return j.verify(s, loads.Swap(0)) }

	var err error
	switch j.action {
	case coldMiss:
		w.ids = neverTwice()
	case localHit:
		// rueidisaside keeps a copy only from its second read.
		err = errors.Join(each(ctx, keys, fill), each(ctx, keys, fill))
	default:
		err = each(ctx, keys, fill)
	}
	loads.Store(0)
	return w, err
}

// ops returns the call that fills the cache beforehand, and the one to time.
func (j job) ops(c client) (fill, timed op) {
	switch j.action {
	case nullHit:
		return c.getAbsent, c.getAbsent
	case setting:
		return c.get, c.set
	case deleting:
		return c.get, c.delete
	default:
		return c.get, c.get
	}
}

func (j job) verify(s sample, loads int64) error {
	// The slack is for background work: heartbeats, late stores, the Bloom filter's audit.
	slack := 20 + s.calls/100
	want := int64(0)
	if j.action == coldMiss {
		want = s.calls
	}
	if max(loads-want, want-loads) > slack {
		return fmt.Errorf("%d calls made %d loads, not %d", s.calls, loads, want)
	}
	commands := int64(0)
	for _, stat := range s.commands {
		commands += stat.calls
	}
	// One command can answer every caller once, and no more.
	wentToRedis := commands*int64(max(j.callers, 1)) >= s.calls
	if j.action == localHit && commands > slack || j.action != localHit && !wentToRedis {
		return fmt.Errorf("%d calls made %d Redis commands, so the wrong tier answered", s.calls, commands)
	}
	return nil
}

// each calls op once for every id below n.
func each(ctx context.Context, n int, op op) error {
	const workers = 64
	var group errgroup.Group
	for first := range int64(workers) {
		group.Go(func() (err error) {
			for id := first; id < int64(n) && err == nil; id += workers {
				err = op(ctx, id)
			}
			return err
		})
	}
	return group.Wait()
}

// draw gives each caller a seeded stream of ids below n, the same for every entrant.
func draw(n int, zipf bool) func(caller int) func() int64 {
	return func(caller int) func() int64 {
		random := rand.New(rand.NewPCG(1, uint64(caller)))
		if !zipf {
			return func() int64 { return random.Int64N(int64(n)) }
		}
		ranks := rand.NewZipf(random, 1.01, 1, uint64(n-1))
		return func() int64 { return int64(ranks.Uint64()) }
	}
}

func neverTwice() func(caller int) func() int64 {
	var last atomic.Int64
	return func(int) func() int64 {
		return func() int64 { return last.Add(1) }
	}
}
