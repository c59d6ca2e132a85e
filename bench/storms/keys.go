package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/server"
)

// The storms in this file strike particular keys while every server is well.

const shortTTL = 2 * time.Second

// stampede sends every caller to one key.
func (f *fleet) stampede(ctx context.Context, id int64) reads {
	return f.together(func(_ int, c cache) reads { return reads{get(ctx, c, id)} })
}

// coldKeyCalls reports the worst of several keys.
func coldKeyCalls(latency time.Duration, keys int64) func(context.Context, *fleet) (result, error) {
	return func(ctx context.Context, f *fleet) (result, error) {
		calls := 0
		for id := range keys {
			f.db.reset(latency)
			if err := f.stampede(ctx, id).firstError(); err != nil {
				return result{}, err
			}
			calls = max(calls, f.db.seen().calls)
		}
		return result{Text: strconv.Itoa(calls), Sound: calls == 1}, nil
	}
}

// coldKeyWait reports the median of several keys, each timed from its first caller's start.
func coldKeyWait(ctx context.Context, f *fleet) (result, error) {
	const latency = 100 * time.Millisecond
	f.db.reset(latency)
	waits := make([]time.Duration, 25)
	for id := range waits {
		seen := f.stampede(ctx, int64(id))
		if err := seen.firstError(); err != nil {
			return result{}, err
		}
		first := slices.MinFunc(seen, func(a, b read) int { return a.began.Compare(b.began) })
		waits[id] = seen.p99(func(r read) time.Duration { return r.ended.Sub(first.began) - latency })
	}
	wait := percentile(waits, 50)
	return result{Text: millis(wait), Sound: true, Figure: wait.Seconds()}, nil
}

// startLoad has the first instance read row 0, and returns once the database is at work on it.
func (f *fleet) startLoad(ctx context.Context) (<-chan read, error) {
	f.db.reset(300 * time.Millisecond)
	done := make(chan read, 1)
	go func() { done <- get(ctx, f.caches[0], 0) }()
	return done, server.Await(ctx, "the load to start", func() bool { return f.db.seen().calls > 0 })
}

func deleteDuringLoad(ctx context.Context, f *fleet) (result, error) {
	slow, err := f.startLoad(ctx)
	if err != nil {
		return result{}, err
	}
	version := f.db.update()
	if err := errors.Join(f.caches[1].Delete(ctx, 0), (<-slow).err); err != nil {
		return result{}, err
	}
	time.Sleep(100 * time.Millisecond) // for those that store in the background
	seen := f.stampede(ctx, 0)
	if slices.ContainsFunc(seen, func(r read) bool { return r.version != version }) {
		return result{Text: "stale"}, seen.firstError()
	}
	return result{Text: "fresh", Sound: true}, nil
}

func firstCallerCancels(ctx context.Context, f *fleet) (result, error) {
	first, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, err := f.startLoad(first); err != nil {
		return result{}, err
	}
	others := make(reads, callersEach-1)
	var done sync.WaitGroup
	for i := range others {
		done.Go(func() { others[i] = get(ctx, f.caches[0], 0) })
	}
	time.Sleep(100 * time.Millisecond) // no contender tells when a caller has joined
	cancel()
	done.Wait()
	failed, loads := len(others.failed()), f.db.seen().calls
	return result{Text: fmt.Sprintf("%d, loads: %d", failed, loads), Sound: failed == 0 && loads == 1}, nil
}

func absentIDs(ctx context.Context, f *fleet) (result, error) {
	for _, c := range f.caches {
		if ours, ok := c.(*guarded); ok {
			if err := ours.AwaitBloom(ctx, 0); err != nil {
				return result{}, err
			}
		}
	}
	f.db.reset(time.Millisecond)
	for _, r := range f.sweep(ctx, catalog.Rows, 50_000) {
		if err := contender.ExpectAbsent(r.err); err != nil {
			return result{}, err
		}
	}
	calls := f.db.seen().calls
	return result{Text: strconv.Itoa(calls), Sound: calls <= 600}, nil
}

// localCopyLag is the time from the return of Delete to the start of the first
// read on another instance that gives the new row.
func localCopyLag(ctx context.Context, f *fleet) (result, error) {
	const patience = 2 * time.Second
	if f.name == contender.GoZero {
		return result{Text: "no tier"}, nil
	}
	lags := make([]time.Duration, 500)
	for i := range lags {
		id, other := int64(i), f.caches[1+i%(instances-1)]
		if err := holdLocally(ctx, other, id); err != nil {
			return result{}, err
		}
		version := f.db.update()
		if err := f.caches[0].Delete(ctx, id); err != nil {
			return result{}, err
		}
		deleted := time.Now()
		r := get(ctx, other, id)
		for ; r.err == nil && r.version != version; r = get(ctx, other, id) {
			if time.Since(deleted) > patience {
				return result{Text: "over " + patience.String()}, nil
			}
			// A busy loop would keep a core from Redis or the network poller, and so time the
			// kernel's scheduler. The pause can only add to the lag.
			time.Sleep(20 * time.Microsecond)
		}
		if r.err != nil {
			return result{}, r.err
		}
		lags[i] = r.began.Sub(deleted)
	}
	lag := percentile(lags, 99)
	return result{Text: millis(lag), Sound: lag < 2*time.Millisecond}, nil
}

// holdLocally reads twice, as rueidisaside keeps a copy only from its second
// read. cacheguard must show that it has one, or its lag would be zero for nothing.
func holdLocally(ctx context.Context, c cache, id int64) error {
	if err := errors.Join(get(ctx, c, id).err, get(ctx, c, id).err); err != nil {
		return err
	}
	ours, ok := c.(*guarded)
	if !ok {
		return nil
	}
	before := ours.Stats().LocalHits
	return server.Await(ctx, "a local hit", func() bool {
		return get(ctx, c, id).err == nil && ours.Stats().LocalHits > before
	})
}

func hotKeyExpires(ctx context.Context, f *fleet) (result, error) {
	const latency = 400 * time.Millisecond
	load := traffic{rows: 1, pause: 50 * time.Millisecond, deadline: watchdog, latency: latency, lasts: 7 * time.Second}
	seen, err := f.during(ctx, load, func() error { return nil })
	if err != nil {
		return result{}, err
	}
	// Each caller arrives within one pause of a load's start, so one that waits for it
	// waits most of it, and until its end. Other slow reads are a busy machine's.
	loads, answers := f.db.seen().calls, f.db.seen().answers
	waited := len(seen.where(func(r read) bool {
		return r.took() > latency/2 && slices.ContainsFunc(answers, func(t time.Time) bool { return t.After(r.began) && t.Before(r.ended) })
	}))
	// A contender that never reloads would make nobody wait either.
	reloads := loads >= int(load.lasts/(shortTTL+latency))
	return result{Text: fmt.Sprintf("%d, loads: %d", waited, loads), Sound: waited == 0 && reloads}, seen.firstError()
}
