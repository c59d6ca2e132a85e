package cacheguard_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// failoverTTL is how long an entry that a failover brings back can last.
const failoverTTL = time.Second

func failoverPlan() historyPlan {
	return historyPlan{
		options: []cacheguard.Option{cacheguard.WithTTL(failoverTTL), cacheguard.WithRedisTimeout(500 * time.Millisecond)},
		steady:  true, tags: true, localTTL: 50 * time.Millisecond,
	}
}

// through runs a history before, during and after an event. If the event can lose writes,
// those of its time are allowed promise 1's limit; all later ones are held to the letter.
func (h *history) through(losesWrites bool, event func()) {
	h.t.Helper()
	recovered := func() {
		hits, confirmed := h.total(func(s cacheguard.Stats) uint64 { return s.RedisHits }), h.confirmed.Load()
		eventually(h.t, "Redis serves every instance", func() bool {
			return h.total(func(s cacheguard.Stats) uint64 { return uint64(s.RedisNodesDown + s.PendingInvalidations) }) == 0 &&
				h.total(func(s cacheguard.Stats) uint64 { return s.RedisHits }) > hits+200 && h.confirmed.Load() > confirmed+100
		})
	}
	if losesWrites {
		h.revival.Store(int64(failoverTTL + historySlack))
	}
	h.run(func(*rand.Rand) {
		recovered()
		event()
		recovered()
		// Only time shows that what came back has gone again.
		time.Sleep(time.Duration(h.revival.Swap(0)))
		recovered()
	})
	h.verify()
}

func TestSentinelFailoverFailsNoRead(t *testing.T) {
	t.Parallel()
	for name, event := range map[string]func(*redistest.Sentinel){
		"planned":       (*redistest.Sentinel).Failover,
		"master killed": (*redistest.Sentinel).KillMaster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sentinel := redistest.StartSentinel(t)
			h := newHistory(t, sentinel.Server, failoverPlan())
			h.through(true, func() { event(sentinel) })
			eventually(t, "every local tier hears the new master", func() bool {
				return !h.fleet[0].cache.Stats().LocalCutOff && !h.fleet[1].cache.Stats().LocalCutOff
			})
		})
	}
}

func TestPlannedClusterFailoverFailsNoReadAndLosesNoWrite(t *testing.T) {
	t.Parallel()
	cluster, plan := redistest.StartCluster(t), failoverPlan()
	// Clear scans the masters that it knows, so promise 1 does not hold it to a changing Cluster.
	plan.bloom, plan.without = true, []string{"Clear"}
	newHistory(t, cluster.Server, plan).through(false, cluster.Failover)
}

func TestClusterFailoverFromADeadMasterFailsNoRead(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	h := newHistory(t, cluster.Server, failoverPlan())
	h.through(true, func() {
		cluster.KillNodeOf("cg:product:0")
		h.await(200)
		cluster.Failover()
	})
}

func TestSlotMigrationFailsNoReadAndLosesNoWrite(t *testing.T) {
	t.Parallel()
	cluster, plan := redistest.StartCluster(t), failoverPlan()
	plan.bloom, plan.without = true, []string{"Clear"}
	h := newHistory(t, cluster.Server, plan)
	// The busiest rows, a tag, the cache's mark and the filter.
	keys := []string{"cg:product:0", "cg:product:1", "cg:product:2", "cg:product#tag:" + shelfOf(1), "cg:product#all", "{product}"}
	h.through(false, func() {
		for range 2 {
			finish := cluster.BeginMigration(keys...)
			h.await(300)
			finish()
		}
	})
}

func TestLostClusterNodeCostsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*redistest.Cluster, string){
		"dead":   (*redistest.Cluster).KillNodeOf,
		"frozen": func(c *redistest.Cluster, key string) { c.FreezeNodeOf(key) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const timeout = 2 * time.Second
			cluster, ids := redistest.StartCluster(t), idsUpTo(30)
			db := newDatabase(ids...)
			cache := newCache(t, cluster.Client(), cacheguard.WithRedisTimeout(timeout))
			// The worst node to lose is the one where every write looks for a Bloom filter.
			const filterSlot = "{product}"
			var lost, spared []int64
			for _, id := range ids {
				awaitCached(t, cache, id, db)
				if cluster.NodeOf(fmt.Sprint("cg:product:", id)) == cluster.NodeOf(filterSlot) {
					lost = append(lost, id)
				} else {
					spared = append(spared, id)
				}
			}
			written, read := spared[0], spared[1:]

			suffering, bystanding := startReadTraffic(t, cache, db.load, lost), startReadTraffic(t, cache, db.load, read)
			lose(cluster, filterSlot)
			awaitOpenBreakers(t, cache, lost, db)
			bystanding.await(100)
			suffering.finish()
			assert.Less(t, bystanding.finish(), timeout, "a read of another node waited for the lost one")
			for _, id := range read {
				assert.Equal(t, 1, db.loadsOf(id), "row %d is on another node", id)
			}
			assert.Equal(t, 1, cache.Stats().RedisNodesDown)

			began := time.Now()
			assert.NoError(t, cache.Delete(t.Context(), db.write(written).ID))
			assert.Equal(t, row(written, 2), awaitCached(t, cache, written, db), "a miss on another node is still stored")
			assert.Less(t, time.Since(began), timeout)

			require.ErrorIs(t, cache.Delete(t.Context(), db.write(lost[0]).ID, db.write(written).ID), cacheguard.ErrNotInvalidated)
			assert.Equal(t, 1, cache.Stats().PendingInvalidations)
			assert.Equal(t, row(written, 3), awaitCached(t, cache, written, db))
			assert.Equal(t, row(lost[0], 2), mustGet(t, cache, lost[0], db).Value)

			cluster.Failover()
			awaitNonePending(t, cache)
			assert.Equal(t, row(lost[0], 2), awaitCached(t, cache, lost[0], db))
		})
	}
}
