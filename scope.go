package cacheguard

import (
	"context"

	"github.com/cacheguard/cacheguard/internal/flight"
	"github.com/cacheguard/cacheguard/internal/limit"
)

// Bypass returns a context under which reads of every cache call the loader directly,
// on the caller's goroutine, and share and store nothing. Use it inside a
// transaction, whose uncommitted rows nobody else may see.
func Bypass(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &scope{bypass: true})
}

type scopeKey struct{}

// A scope is what a context says about its caller: that it bypasses the cache, or
// that it is a loader. It is nil for any other caller.
type scope struct {
	bypass bool

	parent  *scope // the loader that started this load
	flight  *flight.Flight
	seat    limit.Seat
	cache   *parts
	loading func(key string) bool // whether this load, while it lasts, has the key
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func (s *scope) bypasses() bool { return s != nil && s.bypass }

// inside reports whether the caller is a loader of the cache, or was started by one.
func (s *scope) inside(cache *parts) bool {
	return s != nil && (s.cache == cache || s.parent.inside(cache))
}

// loads is inside, for the loader of one key.
func (s *scope) loads(cache *parts, key string) bool {
	return s != nil && (s.cache == cache && s.loading(key) || s.parent.loads(cache, key))
}

// waiter returns what the caller brings to [flight.Call.Wait].
func (s *scope) waiter(patience <-chan struct{}) flight.Waiter {
	if s == nil {
		return flight.Waiter{Patience: patience}
	}
	return flight.Waiter{Patience: patience, Flight: s.flight, Spare: s.seat.Spare}
}

// unscoped returns a context for work that its caller does not wait for, or that
// exists to store.
func unscoped(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, (*scope)(nil))
}
