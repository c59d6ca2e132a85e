package main

import (
	"context"
	"fmt"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/catalog"
)

// The storms in this file take away Redis, its contents or the database.

// browsing is at most 40,000 reads a second over the whole catalogue.
func browsing(deadline time.Duration) traffic {
	return traffic{
		rows: catalog.Rows, pause: 20 * time.Millisecond, deadline: deadline,
		latency: 10 * time.Millisecond, lasts: 3 * time.Second,
	}
}

func flushUnderLoad(ctx context.Context, f *fleet) (result, error) {
	load := browsing(time.Hour) // a caller that is never answered is the watchdog's to report
	load.latency = 100 * time.Millisecond
	seen, err := f.during(ctx, load, func() error { return f.redis.Client.FlushAll(ctx).Err() })
	peak, failed := f.db.seen().peak, len(seen.failed())
	return result{Text: fmt.Sprintf("%d, errors: %d", peak, failed), Sound: peak <= 256 && failed == 0}, err
}

func redisKilled(ctx context.Context, f *fleet) (result, error) {
	load := browsing(3 * time.Second)
	seen, err := f.during(ctx, load, f.redis.Kill)
	answered := len(seen) - len(seen.failed())
	rate := float64(answered) / load.lasts.Seconds()
	return result{
		Text:   fmt.Sprintf("%s, %s, %.0f/s", share(answered, len(seen)), millis(seen.p99(read.took)), rate),
		Sound:  answered == len(seen),
		Figure: rate,
	}, err
}

func redisFrozen(ctx context.Context, f *fleet) (result, error) {
	// A caller that is woken by its deadline still has to be scheduled.
	const grace = 50 * time.Millisecond
	load := browsing(time.Second)
	thawed := make(chan error, 1)
	seen, err := f.during(ctx, load, func() error {
		// After the last read's deadline: only those that ignore theirs need it.
		time.AfterFunc(load.lasts+load.deadline+4*grace, func() { thawed <- f.redis.Thaw() })
		return f.redis.Freeze()
	})
	if err != nil {
		return result{}, err
	}
	answered := len(seen.where(func(r read) bool { return r.err == nil && r.took() <= load.deadline }))
	late := len(seen.where(func(r read) bool { return r.took() > load.deadline+grace }))
	return result{
		Text:  fmt.Sprintf("%s, late: %d", share(answered, len(seen)), late),
		Sound: answered*100 >= len(seen)*99 && late == 0,
	}, <-thawed
}

func databaseDown(ctx context.Context, f *fleet) (result, error) {
	const rows = 100
	everyInstanceReadsEveryRow := func(n int, c cache) reads { return reads{get(ctx, c, int64(n/instances%rows))} }
	if err := f.together(everyInstanceReadsEveryRow).firstError(); err != nil {
		return result{}, err
	}
	f.db.fail()
	time.Sleep(shortTTL + time.Second + 100*time.Millisecond) // go-zero rounds its jittered TTL up to a second
	f.db.reset(10 * time.Millisecond)
	seen := f.together(everyInstanceReadsEveryRow)
	answered := len(seen) - len(seen.failed())
	// Without a call to the database, the entries had not expired.
	return result{Text: share(answered, len(seen)), Sound: answered == len(seen) && f.db.seen().calls > 0}, nil
}
