package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"
)

// A row is one kind of work, done by several entrants in turn. The first is the one on trial.
type row struct {
	name     string
	place    place
	entrants []entrant
	unit     string // what a rate counts, if not calls; nanoseconds shows the time of a call instead
	must     []bar
	goal     []bar
}

const nanoseconds = "ns"

type entrant struct {
	name  string
	tuned bool
	open  func(context.Context, *stage) (work, error)
}

// op makes one call and checks its result.
type op = func(ctx context.Context, id int64) error

type work struct {
	op      op
	callers int
	ids     func(caller int) func() int64 // all zero if nil
	units   int                           // of the row's unit in one call; 1 if zero

	// prepare makes a round a single call, for calls that use up what they work on.
	prepare func(context.Context) error
	// verify fails a round that did not do the work that its row names.
	verify func(context.Context, sample) error
}

// A sample is one round of one entrant.
type sample struct {
	calls         int64
	rate          float64       // units a second
	allocs, bytes float64       // for each call, and for each unit
	held          time.Duration // by the link, on average
	commands      commandStats
}

// A series is all the rounds of one entrant.
type series struct {
	entrant
	samples []sample
}

func (s series) sorted(of func(sample) float64) []float64 {
	values := make([]float64, len(s.samples))
	for i, one := range s.samples {
		values[i] = of(one)
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s series) rates() []float64 { return s.sorted(func(s sample) float64 { return s.rate }) }
func (s series) rate() float64    { return median(s.rates()) }
func (s series) allocs() float64  { return median(s.sorted(func(s sample) float64 { return s.allocs })) }
func (s series) bytes() float64   { return median(s.sorted(func(s sample) float64 { return s.bytes })) }

// An outcome is a measured row.
type outcome struct {
	row
	series    []series
	roundTrip time.Duration // of a lone PING, if Redis is distant
}

type meter struct {
	rounds    int
	length    time.Duration
	profiling bool
	profiles  []*profile.Profile
}

// measure lets the entrants take turns, so that a noisy moment falls on all of them.
func (m *meter) measure(ctx context.Context, r row) (outcome, error) {
	st, err := newStage(ctx, r.place)
	if err != nil {
		return outcome{}, err
	}
	defer st.close()
	o := outcome{row: r, roundTrip: st.roundTrip}
	works := make([]work, len(r.entrants))
	for i, e := range r.entrants {
		o.series = append(o.series, series{entrant: e})
		if works[i], err = e.open(ctx, st); err == nil {
			_, err = m.round(ctx, st, works[i], m.length/2, false) // warms up
		}
		if err != nil {
			return o, fmt.Errorf("%s: %w", e.name, err)
		}
	}
	for n := range m.rounds {
		for turn := range works {
			i := (n + turn) % len(works) // nobody is always first
			s, err := m.round(ctx, st, works[i], m.length, m.profiling && i == 0)
			if err != nil {
				return o, fmt.Errorf("%s: %w", r.entrants[i].name, err)
			}
			o.series[i].samples = append(o.series[i].samples, s)
		}
	}
	return o, nil
}

func (m *meter) round(ctx context.Context, st *stage, w work, length time.Duration, profiled bool) (s sample, err error) {
	if w.prepare != nil {
		if err := w.prepare(ctx); err != nil {
			return s, err
		}
		length = 0
	}
	if err := st.resetCounters(ctx); err != nil {
		return s, err
	}
	runtime.GC() // nobody pays for the garbage of the entrant before
	if profiled {
		var recording bytes.Buffer
		if err := pprof.StartCPUProfile(&recording); err != nil {
			return s, err
		}
		defer func() {
			pprof.StopCPUProfile()
			p, parseErr := profile.Parse(&recording)
			if err = errors.Join(err, parseErr); err == nil {
				m.profiles = append(m.profiles, p)
			}
		}()
	}
	if s, err = w.loop(ctx, length); err != nil {
		return s, err
	}
	if err := st.readCounters(ctx, &s); err != nil || w.verify == nil {
		return s, err
	}
	return s, w.verify(ctx, s)
}

// loop is the measuring loop. Each caller makes at least one call.
func (w work) loop(ctx context.Context, length time.Duration) (sample, error) {
	var (
		stop          atomic.Bool
		calls         atomic.Int64
		callers       errgroup.Group
		before, after runtime.MemStats
	)
	stop.Store(length == 0)
	start := make(chan struct{})
	for caller := range max(w.callers, 1) {
		next := func() int64 { return 0 }
		if w.ids != nil {
			next = w.ids(caller)
		}
		callers.Go(func() error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			<-start
			for made := int64(1); ; made++ {
				if err := w.op(ctx, next()); err != nil || stop.Load() {
					calls.Add(made)
					return err
				}
			}
		})
	}
	runtime.ReadMemStats(&before)
	began := time.Now()
	close(start)
	defer time.AfterFunc(length, func() { stop.Store(true) }).Stop()
	err := callers.Wait()
	took := time.Since(began)
	runtime.ReadMemStats(&after)

	units := float64(calls.Load()) * float64(max(w.units, 1))
	return sample{
		calls:  calls.Load(),
		rate:   units / took.Seconds(),
		allocs: float64(after.Mallocs-before.Mallocs) / float64(calls.Load()),
		bytes:  float64(after.TotalAlloc-before.TotalAlloc) / units,
	}, err
}

// writeProfile joins the profiles of the rounds, as the runtime cannot pause one.
func (m *meter) writeProfile(path string) error {
	merged, err := profile.Merge(m.profiles)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if err := merged.Write(&data); err != nil {
		return err
	}
	return os.WriteFile(path, data.Bytes(), 0o600)
}
