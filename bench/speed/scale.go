package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/markdown"
)

// A scaleCheck runs cacheguard once, alone, at a size too large for rounds.
type scaleCheck struct {
	name string
	run  func(context.Context, *stage) ([]finding, error)
}

// A finding with no must is only a figure.
type finding struct {
	what, measured, must string
	met                  bool
}

var scaleChecks = []scaleCheck{
	{"`Warm` of a million keys", warmAMillion},
	{"100,000 callers behind a hung source, one key", hungSource(func(int) int64 { return 0 })},
	{"100,000 callers behind a hung source, a key each", hungSource(func(caller int) int64 { return int64(caller) })},
	{"Bloom filter of 10 million keys at 1%", largeBloom},
	{"`DeleteTag` of ten keys and of a million", largeTag},
}

func printScale(ctx context.Context, checks []scaleCheck) error {
	if len(checks) == 0 || ctx.Err() != nil {
		return nil
	}
	fmt.Println("\n## At scale")
	markdown.Header("Check", "What", "Measured", "Must")
	var failures []error
	for _, c := range checks {
		st, err := newStage(ctx, loopback)
		if err != nil {
			return errors.Join(append(failures, err)...)
		}
		findings, err := c.run(ctx, st)
		st.close()
		if err != nil {
			markdown.Row(c.name, "**FAILED**")
			failures = append(failures, fmt.Errorf("scale/%s: %w", c.name, err))
			continue
		}
		for _, f := range findings {
			verdict := ""
			if f.must != "" {
				verdict = markdown.Must(f.must, f.met)
			}
			markdown.Row(c.name, f.what, f.measured, verdict)
			if f.must != "" && !f.met {
				failures = append(failures, fmt.Errorf("scale/%s: %s: missed %s", c.name, f.what, f.must))
			}
		}
	}
	return errors.Join(failures...)
}

func timed(f func() error) (time.Duration, error) {
	began := time.Now()
	err := f()
	return time.Since(began), err
}

// markedMB is the heap that the latest collection found alive.
func markedMB() float64 {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	return float64(live[0].Value.Uint64()) / 1e6
}

func liveMB() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool lets go on the second
	return markedMB()
}

// peakMB is the most that the live heap grew while f ran.
func peakMB(f func() error) (float64, error) {
	base, peak := liveMB(), 0.0
	done := make(chan error)
	go func() { done <- f() }()
	for tick := time.Tick(5 * time.Millisecond); ; {
		select {
		case err := <-done:
			return max(peak, liveMB()-base), err
		case <-tick:
			peak = max(peak, markedMB()-base)
		}
	}
}
