package redistest_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

// keys lie on three different masters of a Cluster.
var keys = []string{"a", "b", "c"}

func fill(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	for _, key := range keys {
		require.NoError(t, rdb.Set(t.Context(), key, "value of "+key, 0).Err())
	}
}

func requireFilled(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	for _, key := range keys {
		value, err := rdb.Get(t.Context(), key).Result()
		require.NoError(t, err)
		require.Equal(t, "value of "+key, value)
	}
}

func masters(server *redistest.Server) (addrs []string) {
	server.Each(func(master *redis.Client) { addrs = append(addrs, master.Options().Addr) })
	return addrs
}

func impatient(o *redis.UniversalOptions) {
	o.ReadTimeout, o.MaxRetries, o.MaxRedirects, o.DialerRetries = 300*time.Millisecond, -1, -1, 1
}

func TestTheEnvironmentChoosesTheServer(t *testing.T) {
	server := redistest.Start(t)
	topology := cmp.Or(os.Getenv("CACHEGUARD_TOPOLOGY"), "standalone")

	assert.Equal(t, os.Getenv("CACHEGUARD_REDIS") != "", server.IsReal())
	assert.Equal(t, topology == "cluster", server.IsCluster())
	assert.Len(t, masters(server), map[string]int{"standalone": 1, "cluster": 3, "sentinel": 1}[topology])
	assert.Len(t, server.Addrs(), map[string]int{"standalone": 1, "cluster": 3, "sentinel": 3}[topology])

	rdb := server.Client()
	require.NoError(t, rdb.HSet(t.Context(), "h", "f", "v").Err())
	replyType := map[string]any{"2": []any{}, "3": map[any]any{}}[cmp.Or(os.Getenv("CACHEGUARD_RESP"), "3")]
	assert.IsType(t, replyType, rdb.Do(t.Context(), "hgetall", "h").Val())
}

func TestABadSettingStopsTheRunAndIsNamed(t *testing.T) {
	for _, setting := range []string{"CACHEGUARD_REDIS=/no/such/server", "CACHEGUARD_TOPOLOGY=ring", "CACHEGUARD_RESP=4"} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^$")
		child.Env = append(os.Environ(), setting)
		output, err := child.CombinedOutput()
		require.Error(t, err)
		name, _, _ := strings.Cut(setting, "=")
		assert.Contains(t, string(output), name)
	}
}

func TestParallelTestsSeeNothingOfEachOther(t *testing.T) {
	script := redis.NewScript("return 1")
	for i := range 8 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			rdb := server.Client()
			require.Empty(t, server.Keys())
			require.Equal(t, []bool{false}, script.Exists(t.Context(), rdb).Val())

			require.NoError(t, script.Load(t.Context(), rdb).Err())
			fill(t, rdb)
			assert.Equal(t, keys, server.Keys())
		})
	}
}

func TestFlushesReachEveryMaster(t *testing.T) {
	server := redistest.Start(t)
	rdb, script := server.Client(), redis.NewScript("return 1")
	fill(t, rdb)
	require.NoError(t, script.Load(t.Context(), rdb).Err())

	server.FlushAll()
	server.FlushScripts()
	assert.Empty(t, server.Keys())
	server.Each(func(master *redis.Client) {
		assert.Equal(t, []bool{false}, script.Exists(t.Context(), master).Val())
	})
}

func TestDeploymentsAreReusedUnlessReconfigured(t *testing.T) {
	if cmp.Or(os.Getenv("CACHEGUARD_TOPOLOGY"), "standalone") == "standalone" {
		t.Skip("only Cluster and Sentinel are pooled")
	}
	const runs = 30
	seen := make(map[string]bool)
	for range runs {
		t.Run("plain", func(t *testing.T) { seen[redistest.Start(t).Addrs()[0]] = true })
	}
	assert.Less(t, len(seen), runs/2)

	var spoiled string
	t.Run("reconfigure", func(t *testing.T) {
		server := redistest.Start(t)
		spoiled = server.Addrs()[0]
		server.Each(func(master *redis.Client) {
			require.NoError(t, master.ConfigSet(t.Context(), "maxmemory", "1").Err())
		})
	})
	for range seen {
		t.Run("after", func(t *testing.T) { assert.NotEqual(t, spoiled, redistest.Start(t).Addrs()[0]) })
	}
}

func TestKeysExpireByTheRealClock(t *testing.T) {
	server := redistest.Start(t)
	rdb := server.Client()
	assert.WithinDuration(t, time.Now(), rdb.Time(t.Context()).Val(), 5*time.Second)

	const ttl = 50 * time.Millisecond
	start := time.Now()
	require.NoError(t, rdb.Set(t.Context(), "k", "v", ttl).Err())
	require.Eventually(t, func() bool { return len(server.Keys()) == 0 }, 5*time.Second, time.Millisecond)
	assert.GreaterOrEqual(t, time.Since(start), ttl-time.Millisecond)
}

func TestFaultsStayWithTheirOwnClient(t *testing.T) {
	server := redistest.Start(t)
	faulty, network := server.FaultyClient(impatient)

	network.Down()
	require.Error(t, faulty.Get(t.Context(), "a").Err())
	fill(t, server.Client())
}

func child(t *testing.T, role string, env []string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(cmd.Env, env...)
	cmd.Env = append(cmd.Env, "ROLE="+role)
	return cmd
}

func TestAChildProcessReachesTheSameServer(t *testing.T) {
	if os.Getenv("ROLE") == "writer" {
		rdb, err := redistest.ClientFromEnv()
		require.NoError(t, err)
		defer rdb.Close()
		fill(t, rdb)
		return
	}
	server := redistest.Start(t)
	output, err := child(t, "writer", server.Env()).CombinedOutput()
	require.NoError(t, err, "%s", output)
	requireFilled(t, server.Client())
}

func TestNothingOutlivesAKilledTestProcess(t *testing.T) {
	if os.Getenv("ROLE") == "victim" {
		running, frozen := redistest.StartReal(t), redistest.StartReal(t)
		frozen.Freeze()
		fmt.Println(running.Addrs()[0], frozen.Addrs()[0])
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	if os.Getenv("CACHEGUARD_REDIS") == "" {
		t.Skip("miniredis has no process")
	}
	tmp := t.TempDir()
	victim := child(t, "victim", append(os.Environ(), "TMPDIR="+tmp))
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	stdout, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	addrs := strings.Fields(line)
	require.Len(t, addrs, 2)
	require.False(t, isFree(addrs[0]) || isFree(addrs[1]))

	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	require.Eventually(t, func() bool { return isFree(addrs[0]) && isFree(addrs[1]) }, 10*time.Second, 10*time.Millisecond)
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	assert.Empty(t, left)
}
