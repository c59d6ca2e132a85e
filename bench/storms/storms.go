package main

import (
	"context"
	"slices"
	"time"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

type storm struct {
	name, must string
	run        func(context.Context, *fleet) (result, error)

	ttl       time.Duration
	keepStale time.Duration    // turns on sturdyc's early refresh
	local     []contender.Name // who has an in-process tier, besides rueidisaside
	guards    []guard          // cacheguard must pass with each; none means its defaults

	// A Must may also compare cacheguard's figure with a rival's.
	rival contender.Name
	beats func(ours, theirs float64) bool
}

type guard struct {
	name    string
	options []cacheguard.Option
}

func with(name string, options ...cacheguard.Option) guard { return guard{name, options} }

type result struct {
	Text   string
	Sound  bool // meets the part of the Must that needs no rival
	Figure float64
}

// sturdyc is an in-process cache first, so it keeps that tier except where the
// tier would hide Redis from the storm.
var sturdycOnly = []contender.Name{contender.Sturdyc}

var storms = []storm{
	{name: "Cold hot key, 100 ms load: database calls", must: "1", run: coldKeyCalls(100*time.Millisecond, 5), local: sturdycOnly},
	{
		name: "Cold hot key, 100 ms load: p99 wait beyond the load", must: "under rueidisaside", run: coldKeyWait, local: sturdycOnly,
		rival: contender.Rueidisaside, beats: func(ours, theirs float64) bool { return ours < theirs },
	},
	{name: "A load of 12 s: database calls", must: "1", run: coldKeyCalls(12*time.Second, 1), local: sturdycOnly},
	{name: "`Delete` during a slow load, then a read", must: "fresh", run: deleteDuringLoad, local: sturdycOnly},
	{name: "First caller cancels: others that fail, of 99", must: "0, with one load", run: firstCallerCancels, local: sturdycOnly},
	{
		name: "50,000 absent ids: database calls", must: "at most 600", run: absentIDs, local: sturdycOnly,
		guards: []guard{with("WithBloom", cacheguard.WithBloom(catalog.Rows, 0.01, catalog.Scan(0, catalog.Rows)))},
	},
	{name: "`FLUSHALL` under load: peak database concurrency", must: "at most 256, no error", run: flushUnderLoad},
	{
		name: "Redis killed: reads answered, p99", must: "all, at twice go-redis/cache's rate", run: redisKilled,
		rival: contender.GoRedisCache, beats: func(ours, theirs float64) bool { return ours >= 2*theirs },
	},
	{name: "Redis frozen, 1 s deadline: answered meanwhile", must: "99%, none past its deadline", run: redisFrozen},
	{name: "Another instance's local copy after `Delete`, p99", must: "under 2 ms", run: localCopyLag, local: contenders},
	{
		name: "Database down, entries expired: answered", must: "100%", run: databaseDown,
		ttl: shortTTL, keepStale: time.Minute, local: sturdycOnly,
		guards: []guard{with("WithStaleIfError", cacheguard.WithStaleIfError(time.Minute))},
	},
	{
		name: "Hot key, 2 s TTL, 7 s: reads that wait for a load", must: "0", run: hotKeyExpires,
		ttl: shortTTL, keepStale: time.Minute, local: sturdycOnly,
		guards: []guard{
			with("WithLogicalExpire", cacheguard.WithLogicalExpire(time.Minute)),
			with("WithRefreshAhead", cacheguard.WithRefreshAhead(0.5)),
		},
	},
}

func (s storm) guardsOrDefault() []guard {
	if len(s.guards) == 0 {
		return []guard{{}}
	}
	return s.guards
}

func (s storm) config(t trial) contender.Config {
	return contender.Config{
		Namespace: "product",
		TTL:       s.ttl,
		KeepStale: s.keepStale,
		Local:     t.Contender == contender.Rueidisaside || slices.Contains(s.local, t.Contender),
		Options:   s.guardsOrDefault()[t.Guard].options,
	}
}
