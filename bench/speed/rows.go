package main

import (
	"context"
	"time"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/codec"
)

const self = string(contender.Cacheguard)

var (
	// pluggablePeers have a tuned set-up, a Set that reaches Redis, and a local tier that copies.
	pluggablePeers = []contender.Name{
		contender.GoRedisCache, contender.Rueidisaside, contender.GoRedisCacheTuned, contender.RueidisasideTuned,
	}
	// go-redis/cache stores no absence.
	nullPeers = []contender.Name{contender.GoZero, contender.Rueidisaside, contender.Sturdyc, contender.RueidisasideTuned}
	setPeers  = append([]contender.Name{contender.GoZero}, pluggablePeers...)

	shared    = []cacheguard.Option{cacheguard.WithClone(same[catalog.Product])}
	withBloom = cacheguard.WithBloom(catalog.Rows, 0.01, catalog.Scan(0, catalog.Rows))
)

var tableRows = []row{
	{
		name: "Redis hit, 64 goroutines", entrants: job{callers: 64}.beside(allPeers...),
		must: []bar{timesDefault(2.5), timesTuned(1.25), allocsBeyondDecoding(4)}, goal: []bar{timesDefault(4), timesTuned(2)},
	},
	{
		name: "Redis hit, 256 goroutines", entrants: job{callers: 256}.beside(allPeers...),
		must: []bar{timesDefault(3), timesTuned(1.5), allocsBeyondDecoding(4)}, goal: []bar{timesDefault(5), timesTuned(2.5)},
	},
	{
		name: "Redis hit, 1 goroutine", entrants: job{}.beside(allPeers...),
		must: []bar{timesDefault(0.95), allocsBeyondDecoding(4)}, goal: []bar{timesDefault(1.25)},
	},
	{name: "Redis hit, 64 goroutines, Zipf keys", entrants: job{callers: 64, zipf: true}.beside(allPeers...)},
	{name: "Redis hit, 256 goroutines, Zipf keys", entrants: job{callers: 256, zipf: true}.beside(allPeers...)},
	{
		name: "Redis hit, 64 goroutines, 0.6 ms away", place: distant, entrants: job{callers: 64}.beside(allPeers...),
		must: []bar{timesTuned(1)}, goal: []bar{shareOfLimit(0.9, 64)},
	},
	{
		name: "Cluster hit, 64 goroutines", place: cluster, entrants: job{callers: 64}.beside(pluggablePeers...),
		must: []bar{timesDefault(1), timesTuned(1)},
	},
	{
		name: "Cold miss, 64 goroutines", entrants: job{action: coldMiss, callers: 64}.beside(allPeers...),
		must: []bar{timesDefault(1.3)}, goal: []bar{timesDefault(2)},
	},
	{
		name: "Cold miss, 1 goroutine", entrants: job{action: coldMiss}.beside(allPeers...),
		// The other peers save a round trip by not fencing their stores.
		must: []bar{times(1.2, contender.Rueidisaside)}, goal: []bar{times(2, contender.Rueidisaside)},
	},
	uncopiedLocalHit("Local hit, flat value", job{action: localHit, data: flatProducts}),
	uncopiedLocalHit("Local hit, shared value", job{action: localHit, options: shared}),
	{
		name: "Local hit, a copy for each caller", unit: nanoseconds, entrants: job{action: localHit}.beside(pluggablePeers...),
		must: []bar{times(2, contender.GoRedisCache)}, goal: []bar{times(6, contender.GoRedisCache)},
	},
	{
		name:     "Local hit, flat value, 64 goroutines, Zipf keys",
		entrants: job{action: localHit, data: flatProducts, callers: 64, zipf: true}.beside(contender.Sturdyc),
	},
	{
		name: "`GetMany` of 100 hits", unit: "keys", entrants: []entrant{getMany(self, 1, 100), rawMGet(1, 100)},
		must: []bar{times(0.8, rawName)}, goal: []bar{times(1, rawName)},
	},
}

func uncopiedLocalHit(name string, j job) row {
	return row{
		name: name, unit: nanoseconds, entrants: j.beside(contender.Sturdyc),
		must: []bar{times(1.5, contender.Sturdyc), noAllocation}, goal: []bar{times(2, contender.Sturdyc)},
	}
}

const plainHit = "cacheguard's Redis hit"

var callRows = []row{
	{name: "`Delete`, 64 goroutines", entrants: job{action: deleting, callers: 64}.beside(allPeers...)},
	{name: "`Delete`, 1 goroutine", entrants: job{action: deleting}.beside(allPeers...)},
	{name: "`Set`, 64 goroutines", entrants: job{action: setting, callers: 64}.beside(setPeers...)},
	{name: "`Set`, 1 goroutine", entrants: job{action: setting}.beside(setPeers...)},
	{
		name:     "`Write` against the peers' delete, 64 goroutines",
		entrants: append([]entrant{writing(64)}, job{action: deleting, callers: 64}.by(pluggablePeers...)...),
	},
	{name: "Null hit, 64 goroutines", entrants: job{action: nullHit, callers: 64}.beside(nullPeers...)},
	{
		name: "Bloom rejection against the peers' null hit, 64 goroutines",
		entrants: append(
			[]entrant{job{action: nullHit, callers: 64, options: []cacheguard.Option{withBloom}}.as(self), job{callers: 64}.as(plainHit)},
			job{action: nullHit, callers: 64}.by(contender.Rueidisaside, contender.RueidisasideTuned)...),
		must: []bar{times(1, plainHit)},
	},
	{name: "`GetMany` of 100 hits, 16 goroutines", unit: "keys", entrants: []entrant{getMany(self, 16, 100), rawMGet(16, 100)}},
	{
		name: "`Warm` of 10,000 keys against `SET`", unit: "keys",
		entrants: []entrant{warming(self, 10_000), rawSets(rawName, 10_000, 1), rawSets("raw pipeline", 10_000, rawBatch)},
	},
	{
		name: "`Clear` of 20,000 keys against `SCAN` and `UNLINK`", unit: "keys",
		entrants: []entrant{clearing(self, 20_000), rawScanAndUnlink(20_000)},
	},
}

var typeRows = []row{
	{name: "Redis hit, 16 B string", entrants: job{callers: 64, data: tokens}.beside(allPeers...)},
	{name: "Redis hit, 1 MiB struct, 8 goroutines", entrants: job{callers: 8, data: documents(1 << 20), keys: 32}.beside(allPeers...)},
	{name: "Redis hit, 4 KiB of bytes", entrants: job{callers: 64, data: blobs(4 << 10), keys: 2000}.beside(pluggablePeers...)},
	{name: "Redis hit, map of 20 numbers", entrants: job{callers: 64, data: attributes}.beside(pluggablePeers...)},
	{name: "Redis hit, string keys", entrants: job{callers: 64, data: byString}.beside(pluggablePeers...)},
	{name: "Redis hit, UUID keys", entrants: job{callers: 64, data: byUUID}.beside(pluggablePeers...)},
	{name: "Redis hit, struct keys", entrants: job{callers: 64, data: byStruct}.beside(pluggablePeers...)},
}

var optionRows = []row{
	cheapOption("`WithLogicalExpire`", cacheguard.WithLogicalExpire(time.Hour)),
	cheapOption("`WithRefreshAhead`", cacheguard.WithRefreshAhead(0.2)),
	cheapOption("`WithStaleIfError`", cacheguard.WithStaleIfError(time.Hour)),
	cheapOption("`WithSoftTimeout`", cacheguard.WithStaleIfError(time.Hour), cacheguard.WithSoftTimeout(time.Second)),
	cheapOption("`WithFallback`", cacheguard.WithFallback(func(_ context.Context, _ int64, err error) (catalog.Product, error) {
		return catalog.Product{}, err
	})),
	cheapOption("`WithMaxLoads`, `WithLoadBreaker`, `WithRateLimit`, `WithRedisTimeout`",
		cacheguard.WithMaxLoads(8), cacheguard.WithLoadBreaker(0.5, time.Second), cacheguard.WithRedisTimeout(2*time.Second),
		cacheguard.WithRateLimit(1e6, 1e6, func(context.Context) string { return "caller" })),
	option("`WithSingleflight`, `WithValidator`, `WithReplicaLag`",
		cacheguard.WithSingleflight(), cacheguard.WithValidator(func(int64) error { return nil }), cacheguard.WithReplicaLag(time.Second)),
	option("`WithBloom`", withBloom),
	option("`WithTags`", cacheguard.WithTags(func(id int64) []string { return []string{"shop:" + catalog.Key(id%100)} })),
	option("`WithHotKeys`", cacheguard.WithHotKeys(10)),
	option("`WithCodec(Gob())`", cacheguard.WithCodec(codec.Gob())),
	option("`WithCodec(Compressed(JSON(), 128))`", cacheguard.WithCodec(codec.Compressed(codec.JSON(), 128))),
	{
		name: "Local hit, `WithHotKeys`", unit: nanoseconds, must: []bar{costsAtMost(10)},
		entrants: withAndWithout(job{action: localHit, data: flatProducts}, cacheguard.WithHotKeys(10)),
	},
}

func withAndWithout(plain job, options ...cacheguard.Option) []entrant {
	changed := plain
	changed.options = options
	return []entrant{changed.as("with"), plain.as("without")}
}

func option(name string, options ...cacheguard.Option) row {
	return row{name: "Redis hit, " + name, entrants: withAndWithout(job{callers: 64}, options...)}
}

func cheapOption(name string, options ...cacheguard.Option) row {
	r := option(name, options...)
	r.must = []bar{costsAtMost(15)}
	return r
}

var growthRows = []row{
	growth("Redis hit, 10,000 to 100,000 keys", "", 10_000, func(name string, n int) entrant {
		return job{callers: 64, keys: n}.as(name)
	}),
	growth("Redis hit, 64 to 640 goroutines", "", 64, func(name string, n int) entrant { return job{callers: n}.as(name) }),
	growth("Redis hit, 1 to 10 instances of 64 goroutines", "", 1, func(name string, n int) entrant {
		return job{callers: 64 * n, instances: n}.as(name)
	}),
	growth("Redis hit, values of 3 KB to 30 KB", "B", 3000, func(name string, n int) entrant {
		return job{callers: 64, data: documents(n), keys: 1000, units: n}.as(name)
	}),
	growth("`GetMany`, 100 to 1,000 keys", "keys", 100, func(name string, n int) entrant { return getMany(name, 1, n) }),
	growth("`Delete`, 100 to 1,000 keys", "keys", 100, deleteMany),
	growth("`Warm`, 10,000 to 100,000 keys", "keys", 10_000, warming),
	growth("`Clear`, 10,000 to 100,000 keys", "keys", 10_000, clearing),
}

// growth compares rates and memory for each unit of work, so linear is 1x.
func growth(name, unit string, base int, sized func(name string, n int) entrant) row {
	return row{
		name: name, unit: unit, entrants: []entrant{sized("ten times", 10*base), sized("base", base)},
		must: []bar{times(1-noise, "base"), bytesAtMost(1 + noise)},
	}
}
