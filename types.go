package cacheguard

import (
	"context"
	"strconv"
)

// Loader reads one row from the source. See the package comment for its rules.
type Loader[K comparable, V any] = func(ctx context.Context, key K) (V, error)

// BatchLoader reads many rows from the source. A key that it leaves out of a
// successful result is absent.
type BatchLoader[K comparable, V any] = func(ctx context.Context, keys []K) (map[K]V, error)

// Scan calls add for each key of a set, and stops with add's error if there is one.
type Scan[K comparable] = func(ctx context.Context, add func(K) error) error

// Guard runs around a load. It may refuse it, time it, or give it another context.
// load returns nil for a row that is absent.
type Guard = func(ctx context.Context, load func(context.Context) error) error

// Entry is a value and where it came from.
type Entry[V any] struct {
	Value  V
	Source Source
}

// Source is where a value came from.
type Source int

// The sources of a value.
const (
	FromLocal    Source = iota + 1 // the in-process tier
	FromRedis                      // a fresh entry in Redis
	FromLoader                     // a load in this process, by this caller or another
	FromStale                      // an expired entry in Redis
	FromFallback                   // the function given to WithFallback
)

// String returns "local", "redis", "loader", "stale" or "fallback".
func (s Source) String() string {
	if s < FromLocal || s > FromFallback {
		return "Source(" + strconv.Itoa(int(s)) + ")"
	}
	return [...]string{"local", "redis", "loader", "stale", "fallback"}[s-FromLocal]
}
