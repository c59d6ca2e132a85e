package redistest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// deployment is a set of real server processes and their files.
type deployment struct {
	binary    string
	dir       string
	group     *processGroup
	endpoint  endpoint
	nodes     []*node // every process, sentinels too
	sentinels []*node

	mu     sync.Mutex
	shards []shard // a failover changes these while other goroutines use Each
}

type shard struct {
	master  *node
	replica *node // nil if there is none
}

// deploy runs build in an empty deployment, and leaves nothing if that fails.
func deploy(s settings, build func(*deployment) error) (*deployment, error) {
	dir, err := os.MkdirTemp("", "redistest-")
	if err != nil {
		return nil, fmt.Errorf("redistest: %w", err)
	}
	group, err := newProcessGroup(dir)
	if err != nil {
		_ = os.Remove(dir)
		return nil, fmt.Errorf("redistest: %w", err)
	}
	d := &deployment{binary: s.binary, dir: dir, group: group, endpoint: endpoint{Protocol: s.protocol}}
	if err := build(d); err != nil {
		d.close()
		return nil, fmt.Errorf("redistest: %w", err)
	}
	return d, nil
}

func (d *deployment) close() {
	for _, n := range d.nodes {
		_ = n.admin.Close()
		n.kill()
	}
	d.group.close()
}

// logs returns the end of each server's log, which alone says why one crashed or changed its role.
func (d *deployment) logs() string {
	const most = 1500
	var all strings.Builder
	for _, n := range d.nodes {
		log := n.log()
		fmt.Fprintf(&all, "the log of %s ends:\n%s\n", n.addr(), log[max(0, len(log)-most):])
	}
	return all.String()
}

func (d *deployment) currentShards() []shard {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.shards)
}

// promoted records that the replica of shard i has become its master.
func (d *deployment) promoted(i int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	sh := &d.shards[i]
	sh.master, sh.replica = sh.replica, sh.master
}

// awaitReplica returns when the replica has a copy of the master's data.
func (sh shard) awaitReplica() error {
	return await("the replica at "+sh.replica.addr()+" to synchronise", func(ctx context.Context) error {
		return expect("master_link_status:up")(sh.replica.admin.Info(ctx, "replication").Result())
	})
}

// expect returns a check that a command succeeded with want in its reply.
func expect(want string) func(reply string, err error) error {
	return func(reply string, err error) error {
		if err == nil && !strings.Contains(reply, want) {
			return fmt.Errorf("no %q in:\n%s", want, reply)
		}
		return err
	}
}

// patience is generous because it is only spent on a failure.
const patience = time.Minute

// await polls until check passes. Servers offer no event for these states.
func await(what string, check func(context.Context) error) error {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check(context.Background())
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", patience, what, err)
		}
		time.Sleep(pause)
	}
}
