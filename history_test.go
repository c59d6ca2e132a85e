package cacheguard_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

var historyCalls = flag.Int64("history.calls", 1400, "the least number of calls in each random history on real Redis; miniredis gets half")

func TestRandomHistoriesHaveNoStaleReadAndNoFalseAbsence(t *testing.T) {
	t.Parallel()
	type options = []cacheguard.Option
	brief := cacheguard.WithTTL(30 * time.Millisecond)
	for _, test := range []struct {
		name string
		plan historyPlan
		// special counts what sets this history apart, of which it must have some.
		special func(cacheguard.Stats) uint64
	}{
		{"mutex", historyPlan{}, func(s cacheguard.Stats) uint64 { return s.Shared }},
		{
			"singleflight", historyPlan{options: options{cacheguard.WithSingleflight()}},
			func(s cacheguard.Stats) uint64 { return s.Shared },
		},
		{
			"logical expiry", historyPlan{options: options{brief, cacheguard.WithLogicalExpire(cacheguard.Forever)}},
			func(s cacheguard.Stats) uint64 { return min(s.Stale, s.Refreshes) },
		},
		{
			"refresh-ahead", historyPlan{options: options{cacheguard.WithTTL(time.Second), cacheguard.WithRefreshAhead(0.98)}},
			func(s cacheguard.Stats) uint64 { return s.Refreshes },
		},
		{
			"stale serving", historyPlan{options: options{brief, cacheguard.WithStaleIfError(time.Hour), cacheguard.WithSoftTimeout(2 * time.Millisecond)}},
			func(s cacheguard.Stats) uint64 { return s.Stale },
		},
		{
			// Its entries outlive the test, so only messages and noticed gaps can remove them.
			"local tier and tags", historyPlan{localTTL: time.Hour, tags: true},
			func(s cacheguard.Stats) uint64 { return s.LocalHits },
		},
		{
			// A Write holds up the next scan for seconds, and this history is about many rebuilds.
			"Bloom filter", historyPlan{bloom: true, leastRebuilds: 3, without: []string{"Write"}},
			func(s cacheguard.Stats) uint64 { return s.BloomRejections },
		},
		{
			"everything, with timeouts", historyPlan{
				options:  options{brief, cacheguard.WithLogicalExpire(time.Hour), cacheguard.WithStaleIfError(time.Hour), cacheguard.WithRedisTimeout(100 * time.Millisecond)},
				localTTL: 20 * time.Millisecond, tags: true, bloom: true,
			},
			func(s cacheguard.Stats) uint64 { return s.RedisErrors },
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			h := newHistory(t, redistest.Start(t), test.plan)
			disturbUntil := func(done func() bool) {
				h.run(func(random *rand.Rand) {
					for deadline := time.Now().Add(3 * patience); !done() && len(h.found()) == 0 && time.Now().Before(deadline); {
						h.disturb(random)
					}
				})
			}
			calls := *historyCalls
			if !h.server.IsReal() {
				calls /= 2 // scripts cost miniredis several times as much
			}
			// Faults that are over hide each other's traces, so the history comes to rest often.
			for h.calls.Load() < calls && len(h.found()) == 0 {
				goal := h.calls.Load() + 350
				disturbUntil(func() bool { return h.calls.Load() >= goal })
				h.settle()
			}
			disturbUntil(func() bool { return h.lacking() == "" && h.total(test.special) >= 3 })
			h.verify()
			require.GreaterOrEqual(t, h.total(test.special), uint64(3), "the history did not exercise its subject")
		})
	}
}

func TestHistoryFindsAStaleReadWithoutTheFence(t *testing.T) {
	t.Parallel()
	// A write overtakes each row's first load. Putting the lease back undoes its revocation.
	overtaken := func(restoresLease bool) *history {
		server, ctx := redistest.Start(t), t.Context()
		rdb := server.Client()
		var h *history
		var loaded [historyRows]atomic.Bool
		h = newHistory(t, server, historyPlan{
			without: []string{"Delete", "Write", "Set", "Clear"},
			afterQuery: func(id int64) {
				if id%2 == 1 || loaded[id].Swap(true) { // odd rows do not exist
					return
				}
				key := fmt.Sprint("cg:product:", id)
				lease := rdb.Get(ctx, key).Val()
				h.ledger.commit(id, upsertRow)
				covered := h.ledger.cover(0, []int64{id})
				h.enforce(covered, h.fleet[0].cache.Delete(ctx, id) == nil)
				if restoresLease {
					rdb.Set(ctx, key, lease, time.Minute)
				}
			},
		})
		return h
	}
	require.Contains(t, firstFinding(overtaken(true)), "stale read")

	fenced := overtaken(false)
	fenced.run(func(*rand.Rand) { fenced.await(100) })
	require.Empty(t, fenced.found())
}

func TestHistoryFindsAFalseAbsenceWhenTheFilterLacksRows(t *testing.T) {
	t.Parallel()
	h := newHistory(t, redistest.Start(t), historyPlan{
		options: []cacheguard.Option{cacheguard.WithBloom(historyRows, 0.01, cacheguard.Keys[int64]())},
		without: []string{"Delete", "Write", "Set", "Clear"},
	})
	require.NoError(t, h.fleet[0].cache.RebuildBloom(t.Context()))
	require.Contains(t, firstFinding(h), "false absence")
}

func firstFinding(h *history) string {
	h.run(func(*rand.Rand) {
		eventually(h.t, "the checker has found something", func() bool { return len(h.found()) > 0 })
	})
	return h.found()[0]
}
