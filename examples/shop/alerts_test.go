package main

import (
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/redistest"
)

var withPrometheus = flag.Bool("prometheus", false, "test the alert rules on a real Prometheus and Redis, for about two minutes")

const (
	// failureLasts is past the rules' window and their wait, which take 12 s after the speed-up.
	failureLasts = 15 * time.Second
	anyFailure   = `ALERTS{alertname=~"CachePenetration|CacheBreakdown|CacheAvalanche"}`
	firing       = `ALERTS{alertname=~"CachePenetration|CacheBreakdown|CacheAvalanche", alertstate="firing"}`
)

func TestAlertsTellTheThreeFailuresApart(t *testing.T) {
	if !*withPrometheus {
		t.Skip("needs -prometheus")
	}
	t.Setenv("CACHEGUARD_REDIS", cmp.Or(os.Getenv("CACHEGUARD_REDIS"), "redis-server"))
	server := redistest.StartReal(t)
	rdb, ok := server.Client().(*redis.Client)
	require.True(t, ok)
	web, admin := startFleet(t, rdb.Options().Addr)
	prom := startPrometheus(t, web.addr, admin.addr)

	// Shoppers browse the whole catalogue throughout. Lists fill the cache for them, on the
	// other instance so that what is warm is Redis.
	warm := func() {
		for _, category := range []string{"books", "garden", "kitchen", "toys"} {
			for page := range stocked/4/pageSize + 1 {
				admin.as(category).do("GET /categories/"+category+"?page="+strconv.Itoa(page+1), "", http.StatusOK)
			}
		}
	}
	warm()
	defer web.crowd(10, http.StatusOK, func(r *rand.Rand) int { return 1 + r.IntN(stocked) })()

	// during runs a failure, which must raise only the wanted alerts until all is calm again.
	during := func(name string, failure func(), want ...string) {
		began := time.Now()
		failure()
		for len(prom.now(anyFailure)) > 0 {
			require.Less(t, time.Since(began), 4*failureLasts, "%s: the alerts do not end", name)
			time.Sleep(500 * time.Millisecond)
		}
		var raised []string
		for _, alert := range prom.since(began, firing) {
			raised = append(raised, strings.TrimSpace(alert.Metric["alertname"]+" "+alert.Metric["cause"]))
			t.Logf("%s: %v fired for %d s", name, alert.Metric, len(alert.Values))
		}
		assert.Equal(t, want, slices.Compact(raised), name)
	}
	require.Eventually(t, func() bool {
		pending, err := prom.ask("query", map[string][]string{"query": {anyFailure}})
		return err == nil && len(pending) == 0
	}, patience, time.Second)

	during("an ordinary day", func() { time.Sleep(failureLasts) })

	during("a crawler asks for ids that do not exist", func() {
		defer web.crowd(15, http.StatusNotFound, func(r *rand.Rand) int { return 1e6 + r.IntN(1e9) })()
		time.Sleep(failureLasts)
	}, "CachePenetration")

	during("the hot product keeps changing while the database is slow", func() {
		defer web.crowd(30, http.StatusOK, func(*rand.Rand) int { return 1 })()
		for began := time.Now(); time.Since(began) < failureLasts; {
			release := web.occupyDatabase()
			admin.do("PUT "+product(1), atlas, http.StatusOK)
			time.Sleep(300 * time.Millisecond)
			release()
			time.Sleep(50 * time.Millisecond)
		}
	}, "CacheBreakdown")

	during("every entry goes at once", func() {
		require.NoError(t, rdb.FlushAll(t.Context()).Err())
		time.Sleep(failureLasts)
		warm()
	}, "CacheAvalanche misses")

	during("Redis dies", func() {
		require.NoError(t, rdb.Save(t.Context()).Err())
		server.Kill()
		admin.do("PUT "+product(2), atlas, http.StatusOK)
		time.Sleep(failureLasts)
		assert.NotEmpty(t, prom.now(`ALERTS{alertname="CacheInvalidationsPending", alertstate="firing"}`))
		server.Restart()
		time.Sleep(failureLasts / 2) // the recovery must not raise anything either
	}, "CacheAvalanche redis")

	queries := dashboardQueries(t)
	for _, query := range queries {
		hasNumber := func(s series) bool { return slices.ContainsFunc(s.Values, func(v []any) bool { return v[1] != "NaN" }) }
		assert.True(t, slices.ContainsFunc(prom.since(prom.began, query), hasNumber), "no data for %s", query)
	}
	t.Logf("ran %d queries of the dashboard", len(queries))
}

// crowd has callers each ask for ten products a second, until stop is called.
func (s shop) crowd(callers, want int, pick func(*rand.Rand) int) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var wg sync.WaitGroup
	for i := range callers {
		wg.Go(func() {
			caller, random := s.as("caller-"+strconv.Itoa(i)), rand.New(rand.NewPCG(1, uint64(i)))
			for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
				if status, answer := caller.send("GET "+product(pick(random)), ""); !assert.Equal(s.t, want, status, answer) {
					return
				}
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}
