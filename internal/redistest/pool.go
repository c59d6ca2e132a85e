package redistest

import (
	"context"
	"maps"
	"sync"

	"github.com/redis/go-redis/v9"
)

// pool keeps Cluster and Sentinel deployments between tests, because they take
// seconds to form. It grows to the number of tests that run at once.
type pool struct {
	mu   sync.Mutex
	idle map[settings][]*pooled
}

var shared = pool{idle: make(map[settings][]*pooled)}

type pooled struct {
	*deployment
	settings settings
	pristine map[string]string
}

func (p *pool) take(s settings) (*pooled, error) {
	if d := p.pop(s); d != nil {
		return d, nil
	}
	build := buildCluster
	if s.topology == sentinel {
		build = buildSentinel
	}
	d := &pooled{settings: s}
	var err error
	d.deployment, err = deploy(s, func(fresh *deployment) (err error) {
		if err = build(fresh, steady); err == nil {
			d.pristine, err = fresh.configuration(context.Background())
		}
		return err
	})
	return d, err
}

func (p *pool) pop(s settings) *pooled {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.idle[s]
	if len(idle) == 0 {
		return nil
	}
	p.idle[s] = idle[1:]
	return idle[0]
}

// put keeps d only if the next test could not tell it from a new one.
func (p *pool) put(d *pooled) {
	if !d.reset(context.Background()) {
		d.close()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle[d.settings] = append(p.idle[d.settings], d)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		for _, d := range idle {
			d.close()
		}
	}
	clear(p.idle)
}

func (d *pooled) reset(ctx context.Context) bool {
	now, err := d.configuration(ctx)
	if err != nil || !maps.Equal(now, d.pristine) {
		return false
	}
	for _, sh := range d.currentShards() {
		_, err := sh.master.admin.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.FlushAll(ctx)
			p.ScriptFlush(ctx)
			p.ConfigResetStat(ctx)
			return nil
		})
		if err != nil {
			return false
		}
	}
	return true
}

// configuration returns the settings and users of every master, in one map.
func (d *deployment) configuration(ctx context.Context) (map[string]string, error) {
	all := make(map[string]string)
	for _, sh := range d.currentShards() {
		p := sh.master.admin.Pipeline()
		config, users := p.ConfigGet(ctx, "*"), p.ACLList(ctx)
		if _, err := p.Exec(ctx); err != nil {
			return nil, err
		}
		for name, value := range config.Val() {
			all[sh.master.addr()+" "+name] = value
		}
		for _, rule := range users.Val() {
			all[sh.master.addr()+" "+rule] = ""
		}
	}
	return all, nil
}

// purpose tunes a Cluster or Sentinel deployment.
type purpose int

const (
	steady       purpose = iota // slow to suspect a node, so that a busy machine changes nothing
	failoverable                // quick to notice changes, with every replica ready to take over
)
