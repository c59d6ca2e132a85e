package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

var errDown = errors.New("the database is down")

// database holds the catalogue and counts what is asked of it.
type database struct {
	mu      sync.Mutex
	latency time.Duration
	down    bool
	version int64 // of every row
	running int
	counts  counts
}

type counts struct {
	calls, peak int
	answers     []time.Time // when each call ended
}

// load reads the row first and is slow afterwards, as a query whose answer is on its way.
func (d *database) load(ctx context.Context, id int64) (catalog.Product, error) {
	product := catalog.NewProduct(id)
	d.mu.Lock()
	d.running++
	d.counts.calls++
	d.counts.peak = max(d.counts.peak, d.running)
	product.Version = d.version
	latency, down := d.latency, d.down
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.running--
		d.counts.answers = append(d.counts.answers, time.Now())
	}()

	select {
	case <-ctx.Done():
		return catalog.Product{}, ctx.Err()
	case <-time.After(latency):
	}
	switch {
	case down:
		return catalog.Product{}, errDown
	case id >= catalog.Rows:
		return catalog.Product{}, contender.ErrAbsent
	default:
		return product, nil
	}
}

// reset starts counting afresh, with queries that take this long.
func (d *database) reset(latency time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.latency, d.counts = latency, counts{}
}

// update changes every row and returns their new version.
func (d *database) update() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.version++
	return d.version
}

func (d *database) fail() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.down = true
}

func (d *database) seen() counts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts
}
