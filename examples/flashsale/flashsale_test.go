package main

import (
	"context"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

// neighbour belongs to another user of the server, and looks much like our keys.
const neighbour = "flashsale-neighbour:product:1"

// sharedRedis returns a server that already holds neighbour, and its URL.
func sharedRedis(t *testing.T) (*redistest.Server, string) {
	t.Helper()
	server := redistest.Start(t)
	rdb, standalone := server.Client().(*redis.Client)
	if !standalone || len(server.Addrs()) > 1 {
		t.Skip("the flash sale takes a standalone server")
	}
	require.NoError(t, rdb.Set(t.Context(), neighbour, "mine", 0).Err())
	return server, "redis://" + server.Addrs()[0]
}

func TestGuardsSpareTheDatabaseInEveryAct(t *testing.T) {
	server, url := sharedRedis(t)
	if !server.IsReal() {
		url = "" // as with no flag, on a miniredis of its own
	}
	var report strings.Builder

	outcomes, err := run(t.Context(), url, acts(actLength/2), screen{Writer: &report})

	t.Log("\n" + report.String())
	require.NoError(t, err)
	require.Len(t, outcomes, 4)
	for _, o := range outcomes {
		fewerQueries := 2*o.guarded.queries < o.plain.queries
		lowerPeak := 2*o.guarded.peakPerSecond() < o.plain.peakPerSecond()
		assert.True(t, fewerQueries || lowerPeak, "%s: neither the queries nor their peak were halved", o.act.title)
		assert.LessOrEqual(t, o.guarded.errors, o.plain.errors, o.act.title)
		if server.IsReal() {
			// Where neither side has to queue, the difference is the machine's noise.
			assert.LessOrEqual(t, o.guarded.p99, o.plain.p99+patience/10, o.act.title)
		}
	}
	assert.NotContains(t, report.String(), "\x1b", "a pipe gets no escape codes")
	assert.Equal(t, []string{neighbour}, server.Keys())
}

func TestInterruptRemovesOnlyTheSalesKeys(t *testing.T) {
	server, url := sharedRedis(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var keysInMidAct []string
	endless := hotKey(time.Hour)
	endless.visit = func(time.Duration, *rand.Rand) int64 {
		keysInMidAct = server.Keys()
		interrupt()
		return hotProduct
	}

	_, err := run(ctx, url, []act{endless}, screen{Writer: io.Discard})

	assert.ErrorIs(t, err, context.Canceled)
	assert.Len(t, keysInMidAct, 1+catalogueSize)
	assert.Equal(t, []string{neighbour}, server.Keys())
}

func TestUnusableRedisIsExplained(t *testing.T) {
	_, url := sharedRedis(t)
	for name, tc := range map[string]struct{ url, want string }{
		"no scheme":      {strings.TrimPrefix(url, "redis://"), "write it as redis://"},
		"bad port":       {"redis://shop:hunter2@127.0.0.1:port", "write it as redis://"},
		"no server":      {"unix://" + filepath.Join(t.TempDir(), "redis.sock"), "leave out -redis"},
		"wrong password": {strings.Replace(url, "//", "//shop:hunter2@", 1), "its password"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := run(t.Context(), tc.url, acts(actLength), screen{Writer: io.Discard})

			require.ErrorContains(t, err, tc.want)
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}
