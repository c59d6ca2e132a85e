// Package redistest gives each test a Redis of its own.
//
// The environment chooses the kind:
//
//	CACHEGUARD_REDIS     path or name of redis-server or valkey-server; unset means miniredis
//	CACHEGUARD_TOPOLOGY  standalone (the default), cluster or sentinel
//	CACHEGUARD_RESP      2 or 3 (the default)
//
// Methods report trouble by failing the test that started the server.
package redistest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
)

// Main runs the tests with go-redis's logger silenced, and has stopped every
// pooled deployment when it returns:
//
//	func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }
func Main(m *testing.M) int {
	if _, err := loadSettings(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 2
	}
	logging.Disable()
	defer shared.close()
	return m.Run()
}

// Server is a Redis deployment that belongs to one test until that test ends.
type Server struct {
	t          testing.TB
	endpoint   endpoint
	deployment *deployment   // nil on miniredis
	mini       *redis.Client // the administrator's connection on miniredis
}

// Start returns an empty Redis of the kind that the environment chooses. The
// test may flush and reconfigure it, and may run in parallel with others. Call
// t.Parallel first, so that a paused test does not hold a deployment.
//
// miniredis visits every key on each command to keep its TTLs moving, so a test
// with more than a few thousand keys needs StartReal.
func Start(t testing.TB) *Server {
	t.Helper()
	s := mustSettings(t)
	switch {
	case s.binary == "":
		return startMini(t, s)
	case s.topology == standalone:
		// One process starts in milliseconds, so it is not worth pooling.
		return StartReal(t).Server
	}
	d, err := shared.take(s)
	require.NoError(t, err)
	t.Cleanup(func() { shared.put(d) })
	return &Server{t: t, endpoint: d.endpoint, deployment: d.deployment}
}

func startMini(t testing.TB, s settings) *Server {
	t.Helper()
	mini := miniredis.RunT(t)
	mini.ClockTTL(true)
	admin := newAdmin(&redis.Options{Addr: mini.Addr()})
	t.Cleanup(func() { _ = admin.Close() })
	return &Server{t: t, endpoint: endpoint{Addrs: []string{mini.Addr()}, Protocol: s.protocol}, mini: admin}
}

// startDedicated builds a deployment that ends with the test.
func startDedicated(t testing.TB, s settings, build func(*deployment) error) *Server {
	t.Helper()
	d, err := deploy(s, build)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(d.logs())
		}
		d.close()
	})
	return &Server{t: t, endpoint: d.endpoint, deployment: d}
}

// IsReal reports whether this is a real server rather than miniredis.
func (s *Server) IsReal() bool { return s.deployment != nil }

// IsCluster reports whether this is a Redis Cluster.
func (s *Server) IsCluster() bool { return s.endpoint.Cluster }

// Addrs returns what a client is given: the address of the server, or those of
// the Cluster's nodes or of the sentinels.
func (s *Server) Addrs() []string { return slices.Clone(s.endpoint.Addrs) }

// Each calls f with a client of each master in turn, leaving out those that the
// test has killed or frozen. The clients have every permission, bypass the
// faults of FaultyClient, and must not be closed.
func (s *Server) Each(f func(*redis.Client)) {
	if !s.IsReal() {
		f(s.mini)
		return
	}
	for _, sh := range s.deployment.currentShards() {
		if sh.master.responsive() {
			f(sh.master.admin)
		}
	}
}

// Keys returns the keys in database 0 of every master, sorted.
func (s *Server) Keys() []string {
	s.t.Helper()
	var all []string
	s.Each(func(master *redis.Client) {
		keys, err := master.Keys(context.Background(), "*").Result()
		require.NoError(s.t, err)
		all = append(all, keys...)
	})
	slices.Sort(all)
	return all
}

// FlushAll removes every key from every master.
func (s *Server) FlushAll() {
	s.t.Helper()
	s.Each(func(master *redis.Client) { require.NoError(s.t, master.FlushAll(context.Background()).Err()) })
}

// FlushScripts makes every master forget its scripts.
func (s *Server) FlushScripts() {
	s.t.Helper()
	s.Each(func(master *redis.Client) { require.NoError(s.t, master.ScriptFlush(context.Background()).Err()) })
}
