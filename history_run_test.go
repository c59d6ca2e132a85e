package cacheguard_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/faultnet"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var historySeed = flag.Uint64("history.seed", 1, "the seed of the random histories; it fixes each caller's choices, but not their interleaving")

// historySlack is added to each limit of promise 1. An entry's TTL starts when it is
// stored, which on a busy machine can be this long after its row was read.
const historySlack = 2 * time.Second

var errFlakySource = errors.New("the source failed")

// A historyPlan says what a history is made of.
type historyPlan struct {
	clientOptions []redistest.ClientOption

	options  []cacheguard.Option
	localTTL time.Duration // gives every instance but the last a local tier
	tags     bool
	bloom    bool
	without  []string // operations to leave out
	steady   bool     // no loader fails and no caller gives up, so no read may fail

	leastRebuilds int64
	afterQuery    func(id int64) // runs in a loader that has read its rows
}

// A history is a fleet of instances over one ledger, and callers that use them at random.
type history struct {
	historyPlan
	t      *testing.T
	server *redistest.Server
	ledger *ledger
	fleet  [historyInstances]historyInstance
	runs   uint64

	// revival is how long Redis itself may bring back what is invalidated from now on.
	revival atomic.Int64

	calls, reads, confirmed, unconfirmed, rebuilds atomic.Int64

	mu       sync.Mutex
	findings []string
}

type historyInstance struct {
	cache   *productCache
	rdb     redis.UniversalClient
	network *faultnet.Network
	behind  time.Duration // how far its local tier may be
}

func shelfOf(id int64) string { return fmt.Sprint("shelf ", id%4) }

func newHistory(t *testing.T, server *redistest.Server, plan historyPlan) *history {
	t.Helper()
	h := &history{historyPlan: plan, t: t, server: server, ledger: newLedger()}
	for i := range h.fleet {
		in, opts := &h.fleet[i], slices.Clone(plan.options)
		if plan.localTTL > 0 && i < historyInstances-1 {
			opts, in.behind = append(opts, cacheguard.WithLocal(historyRows, plan.localTTL)), plan.localTTL+historySlack
		}
		if plan.tags {
			opts = append(opts, cacheguard.WithTags(func(id int64) []string { return []string{shelfOf(id)} }))
		}
		// The first instance's writes must reach a filter that it does not use.
		if plan.bloom && i > 0 {
			opts = append(opts, cacheguard.WithBloom(historyRows, 0.01, h.ledger.scan))
		}
		in.rdb, in.network = server.FaultyClient(plan.clientOptions...)
		in.cache = newCache(t, in.rdb, opts...)
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("instance %d: %+v", i, in.cache.Stats())
			}
		})
	}
	return h
}

// run keeps callers at work on every instance until during returns.
func (h *history) run(during func(random *rand.Rand)) {
	const callersEach = 3
	ctx, stop := context.WithCancel(h.t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	stream := func() *rand.Rand {
		h.runs++
		return rand.New(rand.NewPCG(*historySeed, h.runs))
	}
	operations := h.operations()
	for i := range historyInstances * callersEach {
		c := &historyCaller{history: h, Rand: stream(), instance: i % historyInstances, historyInstance: h.fleet[i%historyInstances]}
		callers.Go(func() {
			for ctx.Err() == nil {
				operations[c.IntN(len(operations))](c, ctx)
				h.calls.Add(1)
				time.Sleep(time.Duration(c.IntN(2000)) * time.Microsecond)
			}
		})
	}
	if h.bloom {
		random := stream()
		callers.Go(func() {
			for ctx.Err() == nil {
				// A fault may stop a build. What matters is that none yields a wrong filter.
				if h.fleet[1+random.IntN(historyInstances-1)].cache.RebuildBloom(ctx) == nil {
					h.rebuilds.Add(1)
				}
				time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
			}
		})
	}
	during(stream())
}

// await returns when the callers have made n more calls.
func (h *history) await(n int64) {
	h.t.Helper()
	goal := h.calls.Load() + n
	eventually(h.t, "the callers have gone on", func() bool { return h.calls.Load() >= goal })
}

// settle ends the networks' faults. Every change was followed by an invalidation, so
// once none is pending no tier may keep an old row, whatever its TTL.
func (h *history) settle() {
	h.t.Helper()
	for _, in := range h.fleet {
		in.network.Restore()
	}
	eventually(h.t, "every instance has recovered", func() bool {
		return h.total(func(s cacheguard.Stats) uint64 { return uint64(s.PendingInvalidations + s.RedisNodesDown) }) == 0
	})
	h.enforce(h.ledger.cover(historyInstances-1, ledgerIDs()), true) // the instance without a local tier
	for i, in := range h.fleet {
		c := &historyCaller{history: h, instance: i, historyInstance: in}
		for _, id := range ledgerIDs() {
			c.peekAt(h.t.Context(), id)
			if len(h.found()) > 0 {
				return
			}
			want, exists := h.ledger.query([]int64{id})[id]
			eventually(h.t, fmt.Sprintf("instance %d has dropped the old row %d", i, id), func() bool {
				got, err := in.cache.Peek(h.t.Context(), id)
				return errors.Is(err, cacheguard.ErrNotCached) || got.Version == want.Version && exists == (err == nil)
			})
		}
	}
}

func (h *history) enforce(c cover, confirmed bool) {
	h.ledger.enforce(c, confirmed, time.Now().Add(time.Duration(h.revival.Load())))
}

func (h *history) note(instance int, call string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && len(h.findings) < 10 {
		h.findings = append(h.findings, fmt.Sprintf("%s on instance %d: %v", call, instance, err))
	}
}

func (h *history) found() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.findings)
}

func (h *history) total(counter func(cacheguard.Stats) uint64) (sum uint64) {
	for _, in := range h.fleet {
		sum += counter(in.cache.Stats())
	}
	return sum
}

// lacking names something that the history was meant to exercise and has not, if any.
// A run without hits would pass whatever the cache did.
func (h *history) lacking() string {
	const enough = 30
	lacks := func(what string, applies bool, counter func(cacheguard.Stats) uint64) string {
		if applies && h.total(counter) < enough {
			return what
		}
		return ""
	}
	if h.confirmed.Load() < enough {
		return "confirmed writes"
	}
	if h.rebuilds.Load() < h.leastRebuilds {
		return "rebuilds"
	}
	return cmp.Or(
		lacks("Redis hits", true, func(s cacheguard.Stats) uint64 { return s.RedisHits }),
		lacks("loads", true, func(s cacheguard.Stats) uint64 { return s.Loads }),
		lacks("absent rows", true, func(s cacheguard.Stats) uint64 { return s.Absent }),
		lacks("local hits", h.localTTL > 0, func(s cacheguard.Stats) uint64 { return s.LocalHits }),
	)
}

// verify fails the test on any finding, or if the history was too thin to have one.
func (h *history) verify() {
	h.t.Helper()
	h.settle()
	h.t.Logf("seed %d: %d calls, %d answers judged, %d writes confirmed and %d not, %d Redis hits, %d local hits, %d Bloom rejections, %d loads, %d rebuilds",
		*historySeed, h.calls.Load(), h.reads.Load(), h.confirmed.Load(), h.unconfirmed.Load(),
		h.total(func(s cacheguard.Stats) uint64 { return s.RedisHits }),
		h.total(func(s cacheguard.Stats) uint64 { return s.LocalHits }),
		h.total(func(s cacheguard.Stats) uint64 { return s.BloomRejections }),
		h.total(func(s cacheguard.Stats) uint64 { return s.Loads }), h.rebuilds.Load())
	require.Empty(h.t, h.found())
	require.Empty(h.t, h.lacking(), "the history has too few of these")
}

// disturb causes one fault, and returns when it is over.
func (h *history) disturb(random *rand.Rand) {
	network := h.fleet[random.IntN(historyInstances)].network
	lasting := 10 * time.Millisecond
	switch n := random.IntN(20); {
	case n < 7:
		h.server.Each(func(master *redis.Client) {
			// The key may expire first, which is as good.
			master.Del(h.t.Context(), master.RandomKey(h.t.Context()).Val())
		})
	case n < 11:
		network.LoseReplies(1 + random.IntN(3))
	case n < 13:
		network.Delay(3 * time.Millisecond)
	case n < 15:
		network.Cut()
	case n < 17:
		network.MuteSubscriptions()
		time.Sleep(3 * lasting)
		network.Cut()
	case n < 18:
		h.server.FlushScripts()
	case n < 19:
		network.Down()
		lasting *= 8
	default:
		network.Freeze()
		lasting *= 12
	}
	time.Sleep(lasting)
	network.Restore()
}
