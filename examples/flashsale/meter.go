package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard"
)

// slots is how many equal parts an act is counted in: one column of a chart each.
const slots = 30

// A result is what one replay measured.
type result struct {
	queries    int        // sent to the database's pool
	perSecond  [slots]int // the rate of those, over the act
	peakAtOnce int        // most queries running or waiting for a connection
	p99        time.Duration
	errors     int // requests answered wrongly, late or not at all
}

func (r result) peakPerSecond() int { return slices.Max(r.perSecond[:]) }

// A meter watches a replay from outside the cache, the same way for both sides.
type meter struct {
	length time.Duration

	mu         sync.Mutex
	start      time.Time       // set once, before the first request
	queries    []time.Duration // when each was sent
	atOnce     int
	peakAtOnce int
	latencies  []time.Duration
	errors     int
}

// begin starts the clock. What it took to set the stage is not counted.
func (m *meter) begin() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.start, m.queries = time.Now(), nil
}

func (m *meter) watchLoader(query cacheguard.Loader[int64, Product]) cacheguard.Loader[int64, Product] {
	return func(ctx context.Context, id int64) (Product, error) {
		m.queryStarted()
		defer m.queryEnded()
		return query(ctx, id)
	}
}

// watchScan charges a Bloom filter for being built.
func (m *meter) watchScan(scan cacheguard.Scan[int64]) cacheguard.Scan[int64] {
	return func(ctx context.Context, add func(int64) error) error {
		m.queryStarted()
		defer m.queryEnded()
		return scan(ctx, add)
	}
}

func (m *meter) queryStarted() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queries = append(m.queries, time.Since(m.start))
	m.atOnce++
	m.peakAtOnce = max(m.peakAtOnce, m.atOnce)
}

func (m *meter) queryEnded() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.atOnce--
}

func (m *meter) answered(latency time.Duration, right bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latencies = append(m.latencies, latency)
	if !right || latency > patience {
		m.errors++
	}
}

// progress returns the share of the act that has been played, and its queries so far.
func (m *meter) progress() (played float64, queries int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return min(1, time.Since(m.start).Seconds()/m.length.Seconds()), len(m.queries)
}

func (m *meter) result() result {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := result{queries: len(m.queries), peakAtOnce: m.peakAtOnce, errors: m.errors}

	slot := m.length / slots
	var counts [slots]float64
	for _, sent := range m.queries {
		// A straggler's query, sent after the act, is in the total but has no column.
		if i := sent / slot; i < slots {
			counts[i]++
		}
	}
	for i, count := range counts {
		r.perSecond[i] = int(count / slot.Seconds())
	}

	if n := len(m.latencies); n > 0 {
		slices.Sort(m.latencies)
		r.p99 = m.latencies[n*99/100]
	}
	return r
}
