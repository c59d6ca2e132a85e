package hot_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/hot"
)

func keysOf[K comparable](rates []hot.Rate[K]) (keys []K) {
	for _, rate := range rates {
		keys = append(keys, rate.Key)
	}
	return keys
}

func TestTopIsTheHeadOfAZipfStream(t *testing.T) {
	t.Parallel()
	tracker, zipf := hot.New[uint64](5), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 1e7)
	for range 100_000 {
		tracker.Add(zipf.Uint64(), 1)
	}
	assert.Equal(t, []uint64{0, 1, 2, 3, 4}, keysOf(tracker.Top()))
}

func TestRatesFollowTheTraffic(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tracker := hot.New[string](2)
		assert.Empty(t, tracker.Top())
		read := func(key string, perSecond float64, seconds int) {
			for range 20 * seconds {
				synctest.Sleep(time.Second / 20)
				tracker.Add(key, perSecond/20)
			}
		}
		for _, seconds := range []int{2, 60} {
			read("old", 1000, seconds)
			assert.InEpsilon(t, 1000, tracker.Top()[0].PerSecond, 0.05)
		}

		read("new", 200, 40)
		top := tracker.Top()
		require.Equal(t, []string{"new", "old"}, keysOf(top))
		assert.InEpsilon(t, 200, top[0].PerSecond, 0.05)

		synctest.Sleep(5 * time.Minute)
		assert.Empty(t, tracker.Top())
	})
}

func TestSamplingKeepsTheRateOfHeavyTraffic(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tracker := hot.New[int](1)
		for range 40 {
			synctest.Sleep(time.Second / 10)
			for range 50_000 {
				tracker.Read(7)
			}
		}
		assert.InEpsilon(t, 500_000, tracker.Top()[0].PerSecond, 0.05)
	})
}

func TestConcurrentReadsAreAllCounted(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		tracker := hot.New[int](1)
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				for range 1000 {
					tracker.Add(7, 1)
				}
				tracker.Top()
			})
		}
		readers.Wait()
		synctest.Sleep(time.Second)
		assert.InDelta(t, 8000, tracker.Top()[0].PerSecond, 0.5)
	})
}

func TestMemoryDoesNotGrowWithTheKeys(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	tracker, before := hot.New[int](1), heap()
	for key := range 300_000 {
		tracker.Add(key, 16)
		if key%100 == 0 {
			tracker.Add(-1, 16)
		}
	}
	assert.Less(t, heap()-before, 1<<20)
	assert.Equal(t, []int{-1}, keysOf(tracker.Top()))
}
