package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cacheguard/cacheguard"
)

// An act is one thing going wrong. Everything but its guards applies to both caches.
type act struct {
	title, story string

	length time.Duration
	rate   int                                        // requests a second, over all instances
	visit  func(at time.Duration, r *rand.Rand) int64 // the product that a request asks for
	ttl    func(id int64) time.Duration               // the catalogue is cached as the act begins
	outage outage

	answer string // the guards, as the screen names them
	guards func(ids cacheguard.Scan[int64]) []cacheguard.Option
}

// An outage is the part of an act in which Redis is out of reach, if any.
type outage struct{ from, to time.Duration }

func acts(length time.Duration) []act {
	return []act{hotKey(length), crawler(length), massExpiry(length), redisAway(length)}
}

// hotKey is cache breakdown: all who miss one key run the same slow query.
func hotKey(length time.Duration) act {
	ttl := length / 2
	return act{
		title:  "The hot key expires",
		story:  fmt.Sprintf("One product takes 95%% of the traffic, and its entry lives for %v.", ttl),
		length: length,
		rate:   2000,
		visit: func(at time.Duration, r *rand.Rand) int64 {
			if r.Float64() < 0.95 {
				return hotProduct
			}
			return anyProduct(at, r)
		},
		ttl: func(id int64) time.Duration {
			if id == hotProduct {
				return ttl
			}
			return longTTL
		},
		answer: "WithLogicalExpire: one instance reloads it while all serve the old copy.",
		guards: func(cacheguard.Scan[int64]) []cacheguard.Option {
			return []cacheguard.Option{cacheguard.WithLogicalExpire(time.Minute)}
		},
	}
}

// crawler is cache penetration. No id comes twice, so remembering an absence
// would not help either side.
func crawler(length time.Duration) act {
	arrives := length / 4
	return act{
		title:  "A crawler guesses ids",
		story:  fmt.Sprintf("From %v on, 75%% of the requests are for ids that do not exist, all new.", arrives),
		length: length,
		rate:   2000,
		visit: func(at time.Duration, r *rand.Rand) int64 {
			if at >= arrives && r.Float64() < 0.75 {
				return catalogueSize + at.Microseconds()
			}
			return anyProduct(at, r)
		},
		ttl:    always(longTTL),
		answer: "WithBloom: a filter of the real ids turns about 99% of the others away.",
		guards: func(ids cacheguard.Scan[int64]) []cacheguard.Option {
			return []cacheguard.Option{cacheguard.WithBloom(catalogueSize*5/4, 0.01, ids)}
		},
	}
}

// massExpiry is a cache avalanche. Every product has to be reloaded on both
// sides; what a cache can change is how many at once.
func massExpiry(length time.Duration) act {
	ttl := length * 3 / 4
	return act{
		title:  "The catalogue expires",
		story:  fmt.Sprintf("All %d products were cached at the same moment, for %v.", catalogueSize, ttl),
		length: length,
		rate:   3000,
		visit:  anyProduct,
		ttl:    always(ttl),
		answer: "WithJitter, WithMaxLoads: the reloads are spread out, and capped.\n" +
			"WithStaleIfError, WithSoftTimeout: the old copy stands in for a slow one.",
		guards: func(cacheguard.Scan[int64]) []cacheguard.Option {
			return []cacheguard.Option{
				cacheguard.WithJitter(0.5),
				cacheguard.WithMaxLoads(poolSize),
				cacheguard.WithStaleIfError(time.Minute),
				cacheguard.WithSoftTimeout(50 * time.Millisecond),
			}
		},
	}
}

// redisAway is the other avalanche: the whole cache is gone at once.
func redisAway(length time.Duration) act {
	away := outage{from: length / 4, to: length * 5 / 8}
	return act{
		title:  "Redis goes away",
		story:  fmt.Sprintf("From %v to %v (×××) its connections are cut and new ones refused.", away.from, away.to),
		length: length,
		rate:   2000,
		visit:  popularProduct,
		ttl:    always(longTTL),
		outage: away,
		answer: "WithLocal, WithMaxLoads: each instance serves what it has seen lately.",
		guards: func(cacheguard.Scan[int64]) []cacheguard.Option {
			return []cacheguard.Option{
				cacheguard.WithLocal(catalogueSize, time.Minute),
				cacheguard.WithMaxLoads(poolSize),
			}
		},
	}
}

// longTTL outlasts any act, yet lets the keys of a killed run expire soon.
const longTTL = 5 * time.Minute

func always(ttl time.Duration) func(int64) time.Duration {
	return func(int64) time.Duration { return ttl }
}

func anyProduct(_ time.Duration, r *rand.Rand) int64 { return 1 + r.Int64N(catalogueSize) }

// popularProduct is an ordinary day's browsing: a few favourites and a long
// tail. It leaves out the hot product, whose slow page would decide the act.
func popularProduct(_ time.Duration, r *rand.Rand) int64 {
	return hotProduct + 1 + int64(rand.NewZipf(r, 1.2, 1, catalogueSize-2).Uint64())
}
