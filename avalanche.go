package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/cacheguard/cacheguard/internal/limit"
)

const (
	breakerWindow   = 10 * time.Second
	breakerMinLoads = 10
)

var errBreakerOpen = fmt.Errorf("%w: the load breaker is open", ErrOverloaded)

// jittered shortens ttl by a random share. It returns whole milliseconds, and zero only
// for a ttl under one.
func jittered(ttl time.Duration, fraction float64) time.Duration {
	if ttl < time.Millisecond {
		return 0
	}
	cut := time.Duration(rand.Float64() * fraction * float64(ttl)) //nolint:gosec // not a secret
	return max((ttl - cut).Truncate(time.Millisecond), time.Millisecond)
}

// MaxLoads returns a guard that runs at most n loads at once, as [WithMaxLoads] does.
// Give the same guard to every cache over one database. If n is below 1 it returns
// nil, which [New] refuses.
func MaxLoads(n int) Guard {
	if n < 1 {
		return nil
	}
	limiter := limit.New(n)
	return func(ctx context.Context, load func(context.Context) error) error {
		var seat *limit.Seat
		if s := scopeOf(ctx); s != nil && !s.bypass {
			seat = &s.seat
		}
		slot, err := limiter.Acquire(ctx, seat)
		if err != nil {
			return because(ErrOverloaded, err)
		}
		defer slot.Release()
		return load(ctx)
	}
}

// guards stand between a load and the source.
type guards struct {
	breaker *loadBreaker
	limiter *limit.Limiter
	user    []Guard
}

func newGuards(p *parts, cfg *config) *guards {
	return &guards{newLoadBreaker(p, cfg), limit.New(cfg.maxLoads), cfg.guards}
}

// run calls load within the load limit and the user's guards.
func (g *guards) run(ctx context.Context, seat *limit.Seat, load func(context.Context) error) error {
	slot, err := g.limiter.Acquire(ctx, seat)
	if err != nil {
		return because(ErrOverloaded, err)
	}
	defer seat.Leave(slot)
	for _, guard := range slices.Backward(g.user) {
		inner := load
		load = func(ctx context.Context) error { return guard(ctx, inner) }
	}
	return load(ctx)
}

// loadBreaker is not a Guard, because it must also hear of a loader that never returns.
type loadBreaker struct {
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
}

func newLoadBreaker(p *parts, cfg *config) *loadBreaker {
	if cfg.cooldown == 0 {
		return nil
	}
	return &loadBreaker{gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Interval: breakerWindow, BucketPeriod: time.Second, Timeout: cfg.cooldown,
		ReadyToTrip: func(n gobreaker.Counts) bool {
			ended := n.TotalSuccesses + n.TotalFailures
			return ended >= breakerMinLoads && float64(n.TotalFailures) >= cfg.failureRatio*float64(ended)
		},
		IsExcluded: func(err error) bool { return errors.Is(err, ErrOverloaded) || errors.Is(err, ErrClosed) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				p.log.Warn("the source keeps failing; loads are refused until one succeeds", "cooldown", cfg.cooldown)
			} else if to == gobreaker.StateClosed {
				p.log.Info("the source is back")
			}
		},
	})}
}

func (b *loadBreaker) open() bool { return b != nil && b.breaker.State() != gobreaker.StateClosed }

// allow admits a load, and returns the function to call once with its error.
func (b *loadBreaker) allow() (verdict func(error), err error) {
	if b == nil {
		return func(error) {}, nil
	}
	if b.open() {
		if verdict, err = b.breaker.Allow(); err != nil {
			return nil, errBreakerOpen
		}
		return verdict, nil
	}
	// A load is counted when it ends. gobreaker would count it when it began, and so
	// forget one that hangs for longer than the window.
	return func(err error) {
		if b.open() {
			return
		}
		if done, refusal := b.breaker.Allow(); refusal == nil {
			done(err)
		}
	}, nil
}
