package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-json"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

// noise is how far two measurements of the same work can differ on a shared machine.
const noise = 0.25

// A bar is a Must or a Goal. It words itself, with the figure that it judged.
type bar func(outcome) (text string, met bool)

func (o outcome) ours() series { return o.series[0] }

// best returns the fastest rival among those that are tuned, or those that are
// not. cacheguard at other work is no rival.
func (o outcome) best(tuned bool) (best series, found bool) {
	for _, s := range o.series[1:] {
		if s.tuned == tuned && !strings.HasPrefix(s.name, self) && (!found || s.rate() > best.rate()) {
			best, found = s, true
		}
	}
	return best, found
}

func (o outcome) named(name string) (series, bool) {
	i := slices.IndexFunc(o.series, func(s series) bool { return s.name == name })
	if i < 0 {
		return series{}, false
	}
	return o.series[i], true
}

func (o outcome) ratio(rival series) float64 { return o.ours().rate() / rival.rate() }

func atLeast(factor float64, whom string, find func(outcome) (series, bool)) bar {
	return func(o outcome) (string, bool) {
		rival, found := find(o)
		if !found {
			return "no entrant is " + whom, false
		}
		return fmt.Sprintf("%gx %s (%.2f)", factor, whom, o.ratio(rival)), o.ratio(rival) >= factor
	}
}

func timesDefault(factor float64) bar {
	return atLeast(factor, "default", func(o outcome) (series, bool) { return o.best(false) })
}

func timesTuned(factor float64) bar {
	return atLeast(factor, "tuned", func(o outcome) (series, bool) { return o.best(true) })
}

func times[Name ~string](factor float64, name Name) bar {
	return atLeast(factor, string(name), func(o outcome) (series, bool) { return o.named(string(name)) })
}

// costsAtMost compares the time of a call with that of the row's second entrant.
func costsAtMost(percent float64) bar {
	return func(o outcome) (string, bool) {
		cost := 100 * (1/o.ratio(o.series[1]) - 1)
		return fmt.Sprintf("at most %g%% more time (%+.0f%%)", percent, cost), cost <= percent
	}
}

// bytesAtMost compares the bytes allocated for a unit with those of the row's second entrant.
func bytesAtMost(factor float64) bar {
	return func(o outcome) (string, bool) {
		ratio := o.ours().bytes() / o.series[1].bytes()
		return fmt.Sprintf("at most %gx the memory (%.2f)", factor, ratio), ratio <= factor
	}
}

// shareOfLimit compares with callers that wait for nothing but the round trip.
func shareOfLimit(share float64, callers int) bar {
	return func(o outcome) (string, bool) {
		limit := float64(callers) / o.roundTrip.Seconds()
		reached := o.ours().rate() / limit
		return fmt.Sprintf("%g%% of the %s limit (%.0f%%)", 100*share, o.format(limit), 100*reached), reached >= share
	}
}

// The count of allocations is the whole process's, background work included.
const backgroundAllocs = 0.05

func noAllocation(o outcome) (string, bool) {
	return "no allocation", o.ours().allocs() < backgroundAllocs
}

func allocsBeyondDecoding(most float64) bar {
	return func(o outcome) (string, bool) {
		data, err := json.Marshal(catalog.NewProduct(1))
		reply := string(data)
		decoding := testing.AllocsPerRun(1000, func() {
			if err == nil {
				_, err = contender.Decode[catalog.Product](reply)
			}
		})
		beyond := o.ours().allocs() - decoding
		return fmt.Sprintf("%g allocations beyond decoding (%.1f)", most, beyond), err == nil && beyond < most+backgroundAllocs
	}
}
