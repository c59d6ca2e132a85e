package redistest

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	masterName    = "cacheguard"
	sentinelCount = 3
)

// Sentinel is a master, a replica and three sentinels that the test may disturb.
type Sentinel struct{ *Server }

// StartSentinel skips the test unless the chosen topology is Sentinel.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	return &Sentinel{startDedicated(t, skipUnless(t, sentinel), func(d *deployment) error {
		return buildSentinel(d, failoverable)
	})}
}

func buildSentinel(d *deployment, p purpose) error {
	master, err := d.addNode(nodeSpec{})
	if err != nil {
		return err
	}
	replica, err := d.addNode(nodeSpec{args: []string{"--replicaof", loopback, strconv.Itoa(master.port)}})
	if err != nil {
		return err
	}
	d.shards, d.endpoint.MasterName = []shard{{master, replica}}, masterName
	// A sentinel that misses the replica at its start looks again only 10 s later.
	if err := d.shards[0].awaitReplica(); err != nil {
		return err
	}
	downAfter := time.Minute
	if p == failoverable {
		downAfter = 2 * time.Second
	}
	config := fmt.Sprintf(`sentinel monitor %[1]s %[2]s %[3]d %[4]d
sentinel down-after-milliseconds %[1]s %[5]d
sentinel failover-timeout %[1]s 5000
`, masterName, loopback, master.port, sentinelCount/2+1, downAfter.Milliseconds())
	for range sentinelCount {
		n, err := d.addNode(nodeSpec{sentinel: config})
		if err != nil {
			return err
		}
		d.sentinels, d.endpoint.Addrs = append(d.sentinels, n), append(d.endpoint.Addrs, n.addr())
	}
	if p == steady {
		return nil
	}
	return d.awaitSentinels(fmt.Sprintf("slaves=1,sentinels=%d", sentinelCount))
}

// awaitSentinels returns when the INFO of every sentinel contains want.
func (d *deployment) awaitSentinels(want string) error {
	return await("the sentinels to agree", func(ctx context.Context) error {
		for _, n := range d.sentinels {
			if err := expect(want)(n.admin.Info(ctx, "sentinel").Result()); err != nil {
				return err
			}
		}
		return nil
	})
}

// Failover promotes the replica, and returns when every sentinel names it. The
// old master keeps its connections and accepts writes until the sentinels
// demote it, about 10 s later; a second Failover waits for that.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.replaceMaster(func(*node) {
		require.NoError(s.t, await("a sentinel to start the failover", func(ctx context.Context) error {
			return s.deployment.sentinels[0].admin.Do(ctx, "sentinel", "failover", masterName).Err()
		}))
	})
}

// KillMaster ends the master with SIGKILL, and returns when the sentinels have
// noticed and promoted the replica. No replica is left after that.
func (s *Sentinel) KillMaster() {
	s.t.Helper()
	s.replaceMaster((*node).kill)
}

func (s *Sentinel) replaceMaster(depose func(*node)) {
	s.t.Helper()
	sh := s.deployment.currentShards()[0]
	require.True(s.t, sh.replica.responsive(), "KillMaster has used up the only replica")
	require.NoError(s.t, sh.awaitReplica())
	depose(sh.master)
	require.NoError(s.t, s.deployment.awaitSentinels("address="+sh.replica.addr()))
	s.deployment.promoted(0)
}
