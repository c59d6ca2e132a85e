package redistest

import (
	"context"
	"slices"

	"github.com/stretchr/testify/require"
)

// MigrateSlots moves the slot of each key, with all that it holds, to another
// master, and returns when every node knows.
func (c *Cluster) MigrateSlots(keys ...string) {
	c.t.Helper()
	c.BeginMigration(keys...)()
}

// BeginMigration is the first half of MigrateSlots: the keys have moved but
// their slots have not, so clients are redirected with ASK until finish.
func (c *Cluster) BeginMigration(keys ...string) (finish func()) {
	c.t.Helper()
	slots := make([]int, len(keys))
	for i, key := range keys {
		slots[i] = c.slotOf(key)
	}
	slices.Sort(slots)
	shards := c.deployment.currentShards()
	var byTarget [shardCount][]migration
	for _, slot := range slices.Compact(slots) {
		from := c.owners[slot]
		to := (from + 1) % shardCount
		m := migration{slot: slot, from: shards[from].master, to: shards[to].master}
		require.NoError(c.t, m.begin(context.Background()))
		byTarget[to] = append(byTarget[to], m)
	}
	return func() {
		c.t.Helper()
		// A target raises its epoch without a vote, so two at once could collide.
		for to, migrations := range byTarget {
			for _, m := range migrations {
				require.NoError(c.t, m.finish(context.Background()))
				c.owners[m.slot] = to
			}
			require.NoError(c.t, c.deployment.awaitCluster(&c.owners))
		}
	}
}

type migration struct {
	slot     int
	from, to *node
}

func (m migration) begin(ctx context.Context) error {
	if err := m.setSlot(ctx, m.to, "importing", m.from); err != nil {
		return err
	}
	if err := m.setSlot(ctx, m.from, "migrating", m.to); err != nil {
		return err
	}
	for {
		keys, err := m.from.admin.ClusterGetKeysInSlot(ctx, m.slot, 100).Result()
		if err != nil || len(keys) == 0 {
			return err
		}
		command := []any{"migrate", loopback, m.to.port, "", 0, patience.Milliseconds(), "replace", "keys"}
		for _, key := range keys {
			command = append(command, key)
		}
		if err := m.from.admin.Do(ctx, command...).Err(); err != nil {
			return err
		}
	}
}

// finish tells the target first, or the two would send clients to each other.
func (m migration) finish(ctx context.Context) error {
	if err := m.setSlot(ctx, m.to, "node", m.to); err != nil {
		return err
	}
	return m.setSlot(ctx, m.from, "node", m.to)
}

func (m migration) setSlot(ctx context.Context, on *node, state string, peer *node) error {
	id, err := peer.admin.ClusterMyID(ctx).Result()
	if err != nil {
		return err
	}
	return on.admin.Do(ctx, "cluster", "setslot", m.slot, state, id).Err()
}
