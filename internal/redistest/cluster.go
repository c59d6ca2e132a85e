package redistest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const (
	shardCount = 3
	slotCount  = 16384
)

// Cluster is three masters, each with a replica, that the test may disturb.
// Replicas take over only in Failover, so the keys of a lost master stay out of
// reach for as long as the test likes, while the other masters serve theirs.
type Cluster struct {
	*Server
	owners [slotCount]int // the shard of each slot
}

// StartCluster skips the test unless the chosen topology is Cluster.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	return &Cluster{owners: evenOwners(), Server: startDedicated(t, skipUnless(t, cluster), func(d *deployment) error {
		return buildCluster(d, failoverable)
	})}
}

func evenOwners() (owners [slotCount]int) {
	for slot := range owners {
		owners[slot] = slot * shardCount / slotCount
	}
	return owners
}

func buildCluster(d *deployment, p purpose) error {
	ctx := context.Background()
	// News of a node travels within half of the node timeout.
	size, nodeTimeout := shardCount, "15000"
	if p == failoverable {
		size, nodeTimeout = 2*shardCount, "3000"
	}
	owners := evenOwners()
	d.endpoint.Cluster = true
	for i := range size {
		n, err := d.addNode(nodeSpec{args: []string{
			"--cluster-enabled", "yes", "--cluster-node-timeout", nodeTimeout,
			"--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes",
			"--cluster-allow-replica-migration", "no",
			// CLUSTER SLOTS hides a replica until something has been replicated.
			"--repl-ping-replica-period", "1",
		}})
		if err != nil {
			return err
		}
		d.endpoint.Addrs = append(d.endpoint.Addrs, n.addr())
		setUp := n.admin.Pipeline()
		if i < shardCount {
			d.shards = append(d.shards, shard{master: n})
			setUp.Do(ctx, "cluster", "set-config-epoch", i+1)
			setUp.ClusterAddSlots(ctx, slotsOf(&owners, i)...)
		} else {
			d.shards[i-shardCount].replica = n
		}
		// Meeting every node is quicker than leaving it to gossip.
		for _, peer := range d.nodes[:i] {
			setUp.Do(ctx, "cluster", "meet", loopback, peer.port)
		}
		if _, err := setUp.Exec(ctx); err != nil {
			return err
		}
	}
	for _, sh := range d.shards {
		if err := sh.attachReplica(ctx); err != nil {
			return err
		}
	}
	return d.awaitCluster(&owners)
}

func slotsOf(owners *[slotCount]int, shard int) []int {
	var slots []int
	for slot, owner := range owners {
		if owner == shard {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (sh shard) attachReplica(ctx context.Context) error {
	if sh.replica == nil {
		return nil
	}
	id, err := sh.master.admin.ClusterMyID(ctx).Result()
	if err != nil {
		return err
	}
	return await("a replica to learn of its master", func(ctx context.Context) error {
		return sh.replica.admin.ClusterReplicate(ctx, id).Err()
	})
}

// awaitCluster returns when every node that can answer has the expected map. It kills
// those that are misled.
func (d *deployment) awaitCluster(owners *[slotCount]int) error {
	shards := d.currentShards()
	return await("the Cluster's nodes to agree", func(ctx context.Context) error {
		for _, n := range d.nodes {
			if !n.responsive() {
				continue
			}
			if err := n.checkMap(ctx, owners, shards); n.misled() {
				n.kill()
			} else if err != nil {
				return fmt.Errorf("%s: %w", n.addr(), err)
			}
		}
		return nil
	})
}

func (n *node) checkMap(ctx context.Context, owners *[slotCount]int, shards []shard) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a misled node may never answer
	defer cancel()
	p := n.admin.Pipeline()
	info, ranges := p.ClusterInfo(ctx), p.ClusterSlots(ctx)
	_, err := p.Exec(ctx)
	if err = expect("cluster_state:ok")(info.Val(), err); err != nil {
		return err
	}
	if !matches(ranges.Val(), owners, shards) {
		return fmt.Errorf("its map is %v", ranges.Val())
	}
	return nil
}

// misled reports whether a former master has had stale gossip since it stepped down.
//
// The heir's last message as a replica can arrive after its first as the master. Redis 8.8
// logs that it ignores the message, yet takes each node for the other's replica, and can
// follow that circle for ever. github.com/valkey-io/valkey/issues/1015 describes the race.
func (n *node) misled() bool {
	_, since, _ := strings.Cut(n.log(), "Reconfiguring myself as a replica")
	return strings.Contains(since, "Ignore stale message")
}

func matches(ranges []redis.ClusterSlot, owners *[slotCount]int, shards []shard) bool {
	covered := 0
	for _, r := range ranges {
		owner := owners[r.Start]
		sh := shards[owner]
		replicaMissing := sh.replica != nil && sh.replica.responsive() && len(r.Nodes) < 2
		mixed := slices.ContainsFunc(owners[r.Start:r.End+1], func(o int) bool { return o != owner })
		if mixed || replicaMissing || r.Nodes[0].Addr != sh.master.addr() {
			return false
		}
		covered += r.End - r.Start + 1
	}
	return covered == slotCount
}

// NodeOf returns the address of the master that serves key.
func (c *Cluster) NodeOf(key string) string {
	c.t.Helper()
	return c.masterOf(key).addr()
}

// KillNodeOf ends the master that serves key with SIGKILL.
func (c *Cluster) KillNodeOf(key string) {
	c.t.Helper()
	c.masterOf(key).kill()
}

// FreezeNodeOf stops the master that serves key with SIGSTOP, until thaw.
func (c *Cluster) FreezeNodeOf(key string) (thaw func()) {
	c.t.Helper()
	n := c.masterOf(key)
	require.NoError(c.t, n.freeze())
	return func() { require.NoError(c.t, n.thaw()) }
}

// Failover promotes every replica in turn, and returns when all nodes know. A
// master that still answers hands over without losing a write, though it may not
// survive as a replica. Use it once: Redis reuses the votes of a recent election.
func (c *Cluster) Failover() {
	c.t.Helper()
	for i, sh := range c.deployment.currentShards() {
		if !sh.replica.responsive() {
			continue
		}
		require.NoError(c.t, sh.promoteReplica())
		c.deployment.promoted(i)
		require.NoError(c.t, c.deployment.awaitCluster(&c.owners))
		if sh.master.misled() {
			c.t.Logf("stale gossip misled %s as it stepped down", sh.master.addr())
		}
	}
}

func (sh shard) promoteReplica() error {
	command := []any{"cluster", "failover"}
	if !sh.master.responsive() {
		command = append(command, "force")
	} else if err := sh.awaitReplica(); err != nil {
		return err
	}
	// A replica gives up an attempt in silence after this long.
	const attempt = 5 * time.Second
	var asked time.Time
	return await(sh.replica.addr()+" to take over", func(ctx context.Context) error {
		pending := expect("role:master")(sh.replica.admin.Info(ctx, "replication").Result())
		if pending != nil && time.Since(asked) > attempt {
			if err := sh.replica.admin.Do(ctx, command...).Err(); err != nil {
				return err
			}
			asked = time.Now()
		}
		return pending
	})
}

func (c *Cluster) masterOf(key string) *node {
	c.t.Helper()
	return c.deployment.currentShards()[c.owners[c.slotOf(key)]].master
}

func (c *Cluster) slotOf(key string) int {
	c.t.Helper()
	i := slices.IndexFunc(c.deployment.nodes, (*node).responsive)
	require.NotEqual(c.t, -1, i, "every node is killed or frozen")
	slot, err := c.deployment.nodes[i].admin.ClusterKeySlot(context.Background(), key).Result()
	require.NoError(c.t, err)
	return int(slot)
}
