package metrics

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/task"
)

// LoadHelp describes the histogram of load times.
const LoadHelp = "Time that loads took, after their wait for a slot."

// LoadBuckets returns the histogram's bounds in seconds, up to the default load timeout.
func LoadBuckets() []float64 {
	return []float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30}
}

// Outcome is how a load ended. Unlike an error's text, it is safe as a label.
type Outcome string

// The outcomes of a load.
const (
	OK       Outcome = "ok" // an absent row too
	Timeout  Outcome = "timeout"
	Canceled Outcome = "canceled"
	Refused  Outcome = "refused" // by a guard further in
	Failed   Outcome = "error"
)

// Time calls load and then report, even if load panics or exits its goroutine.
func Time(ctx context.Context, load func(context.Context) error, report func(seconds float64, o Outcome, err error)) (err error) {
	began := time.Now()
	err = task.ErrExited
	defer func() {
		// The cache discards what a loader returns after its context has ended.
		cause := cmp.Or(ctx.Err(), err)
		report(time.Since(began).Seconds(), outcomeOf(cause), cause)
	}()
	return load(ctx)
}

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, cacheguard.ErrOverloaded):
		return Refused
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	case errors.Is(err, context.Canceled):
		return Canceled
	}
	return Failed
}
