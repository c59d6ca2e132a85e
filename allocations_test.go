//go:build !race

package cacheguard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// These tests count the whole process's allocations, so they do not run in parallel. The
// race detector makes pools drop what they are given, so they do not run under it.

// allocationsOfAHit reads a key until the given tier answers, and counts from then on.
func allocationsOfAHit[V any](t *testing.T, cache *cacheguard.Client[int64, V], load cacheguard.Loader[int64, V], from cacheguard.Source) float64 {
	t.Helper()
	const id = 4711
	ctx := t.Context()
	hit := func() bool {
		entry, err := cache.GetEntry(ctx, id, load)
		return err == nil && entry.Source == from
	}
	eventually(t, "the tier answers", hit)
	hits := true
	allocations := testing.AllocsPerRun(200, func() { hits = hit() && hits })
	require.True(t, hits)
	return allocations
}

func TestALocalHitAllocatesOnlyItsCopy(t *testing.T) {
	rdb, local := redistest.Start(t).Client(), cacheguard.WithLocal(10, time.Hour)
	share := cacheguard.WithClone(func(o offer) offer { return o })

	flat := newCacheOf[int64, flatOffer](t, rdb, "flat", local)
	assert.Zero(t, allocationsOfAHit(t, flat, loadFlatOffer, cacheguard.FromLocal))
	shared := newCacheOf[int64, offer](t, rdb, "shared", local, share)
	assert.Zero(t, allocationsOfAHit(t, shared, loadOffer, cacheguard.FromLocal))
	copied := newCacheOf[int64, offer](t, rdb, "copied", local)
	assert.LessOrEqual(t, allocationsOfAHit(t, copied, loadOffer, cacheguard.FromLocal), 2.0, "the struct and its slice")
}

// A flatOffer decodes without allocating. miniredis would add its own allocations.
func TestARedisHitAllocatesLittleBeyondGoRedis(t *testing.T) {
	rdb, ctx := redistest.StartReal(t).Client(), t.Context()
	cache := newCacheOf[int64, flatOffer](t, rdb, "flat")

	lone := allocationsOfAHit(t, cache, loadFlatOffer, cacheguard.FromRedis)
	raw := testing.AllocsPerRun(200, func() { rdb.MGet(ctx, "cg:flat:4711") })
	assert.LessOrEqual(t, lone-raw, 4.0, "a lone hit: its key, and a batch with its items and channel")

	ids, load := idsUpTo(256), inBatches(loadFlatOffer)
	require.NoError(t, cache.Warm(ctx, cacheguard.Keys(ids...), load))
	batch := testing.AllocsPerRun(20, func() {
		found, err := cache.GetMany(ctx, ids, load)
		if err != nil || len(found) != len(ids) {
			t.Errorf("found %d rows: %v", len(found), err)
		}
	})
	assert.Less(t, batch/256, 3.2, "each hit of a shared round trip: its key, that as an argument, and the reply")
}
