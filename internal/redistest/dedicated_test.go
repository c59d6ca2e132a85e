package redistest_test

import (
	"context"
	"net"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/redistest"
)

func isFree(addr string) bool {
	listener, err := net.Listen("tcp", addr)
	return err == nil && listener.Close() == nil
}

// requireRecovers allows the client time to learn of a new master.
func requireRecovers(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	for _, key := range keys {
		require.Eventually(t, func() bool {
			if cluster, ok := rdb.(*redis.ClusterClient); ok {
				cluster.ReloadState(t.Context())
			}
			return rdb.Get(t.Context(), key).Val() == "value of "+key
		}, 20*time.Second, 20*time.Millisecond)
	}
}

func awaitReplicas(t *testing.T, server *redistest.Server) {
	t.Helper()
	server.Each(func(master *redis.Client) {
		// WAIT covers only what came before this connection's last write.
		pipe := master.Pipeline()
		pipe.ScriptFlush(t.Context())
		acknowledged := pipe.Do(t.Context(), "wait", 1, 0)
		_, err := pipe.Exec(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 1, acknowledged.Val())
	})
}

func TestAKilledServerRestartsEmptyOnTheSamePort(t *testing.T) {
	server := redistest.StartReal(t)
	rdb := server.Client(impatient)
	fill(t, rdb)

	server.Kill()
	require.Error(t, rdb.Ping(t.Context()).Err())
	server.Restart()
	require.ErrorIs(t, rdb.Get(t.Context(), "a").Err(), redis.Nil)
	assert.Empty(t, server.Keys())
}

func TestAFrozenServerAnswersAfterThaw(t *testing.T) {
	server := redistest.StartReal(t)
	rdb := server.Client(redistest.ContextTimeoutEnabled())
	fill(t, rdb)

	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	start := time.Now()
	require.Error(t, rdb.Ping(ctx).Err())
	assert.Less(t, time.Since(start), 2*time.Second)
	server.Thaw()
	requireFilled(t, rdb)
}

func TestUsersAndDatabases(t *testing.T) {
	server := redistest.StartReal(t, redistest.Args(
		"--user", "default", "off", "--user", "app", "on", ">secret", "allkeys", "allcommands"))
	require.ErrorContains(t, server.Client().Get(t.Context(), "a").Err(), "NOAUTH")
	require.ErrorContains(t, server.Client(redistest.User("app", "wrong")).Ping(t.Context()).Err(), "WRONGPASS")

	rdb := server.Client(redistest.User("app", "secret"), redistest.DB(3))
	fill(t, rdb)
	assert.Empty(t, server.Keys())
	server.FlushAll()
	require.ErrorIs(t, rdb.Get(t.Context(), "a").Err(), redis.Nil)
}

func TestTLSServesOnlyTLSAndTakesFaults(t *testing.T) {
	server := redistest.StartReal(t, redistest.TLS())
	fill(t, server.Client())
	assert.Equal(t, keys, server.Keys())
	plain := server.Client(impatient, func(o *redis.UniversalOptions) { o.TLSConfig = nil })
	require.Error(t, plain.Ping(t.Context()).Err())

	rdb, network := server.FaultyClient()
	network.LoseReplies(1)
	assert.EqualValues(t, 2, rdb.Incr(t.Context(), "n").Val())
}

func TestClusterKeepsItsKeysThroughFailoverAndMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	rdb := cluster.Client()
	fill(t, rdb)

	before := masters(cluster.Server)
	cluster.Failover()
	for _, addr := range masters(cluster.Server) {
		assert.NotContains(t, before, addr)
	}
	requireRecovers(t, rdb)

	home := cluster.NodeOf("a")
	finish := cluster.BeginMigration("a")
	cluster.Each(func(master *redis.Client) {
		if master.Options().Addr == home {
			assert.ErrorContains(t, master.Get(t.Context(), "a").Err(), "ASK")
		}
	})
	requireFilled(t, rdb)
	finish()
	assert.NotEqual(t, home, cluster.NodeOf("a"))

	cluster.MigrateSlots(keys...)
	requireFilled(t, rdb)
	assert.Equal(t, keys, cluster.Keys())
}

func TestALostClusterNodeCostsItsKeysUntilFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	rdb := cluster.Client()
	fill(t, rdb)
	awaitReplicas(t, cluster.Server)
	probe := cluster.Client(impatient)
	requireFilled(t, probe)

	thaw := cluster.FreezeNodeOf("a")
	require.ErrorIs(t, probe.Get(t.Context(), "a").Err(), os.ErrDeadlineExceeded)
	thaw()
	requireFilled(t, rdb)

	cluster.KillNodeOf("a")
	require.Error(t, probe.Get(t.Context(), "a").Err())
	require.NoError(t, rdb.Get(t.Context(), "b").Err())
	assert.Equal(t, []string{"b", "c"}, cluster.Keys())

	cluster.Failover()
	requireRecovers(t, rdb)
}

func TestSentinelsPromoteTheReplica(t *testing.T) {
	t.Parallel()
	for name, depose := range map[string]func(*redistest.Sentinel){
		"on request":    (*redistest.Sentinel).Failover,
		"after a crash": (*redistest.Sentinel).KillMaster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sentinel := redistest.StartSentinel(t)
			rdb := sentinel.Client()
			fill(t, rdb)
			awaitReplicas(t, sentinel.Server)
			before := masters(sentinel.Server)

			depose(sentinel)
			assert.NotEqual(t, before, masters(sentinel.Server))
			requireRecovers(t, rdb)
			require.NoError(t, sentinel.Client().Del(t.Context(), "a").Err())
			assert.Equal(t, []string{"b", "c"}, sentinel.Keys())
		})
	}
}
