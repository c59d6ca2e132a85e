package cacheguard

import (
	"errors"
	"fmt"
)

// Errors to match with [errors.Is]. A loader's own error stays matchable too.
var (
	// ErrNotFound means that the source has no such row. The error that a caller gets
	// also matches [database/sql.ErrNoRows] and every error given to [WithNotFound].
	ErrNotFound = errors.New("cacheguard: not found")
	// ErrNotCached means that [Client.Peek] found nothing to return.
	ErrNotCached = errors.New("cacheguard: not cached")
	// ErrInvalidKey means that the validator refused the key, or that its text is
	// over 4 KiB.
	ErrInvalidKey = errors.New("cacheguard: invalid key")
	// ErrOverloaded means that a limit or a breaker refused the load.
	ErrOverloaded = errors.New("cacheguard: overloaded")
	// ErrNotInvalidated means that Redis did not confirm a write to the cache. It is
	// being retried, and this instance ignores the old entry until it lands.
	ErrNotInvalidated = errors.New("cacheguard: not invalidated")
	// ErrClosed means that [Client.Close] has been called.
	ErrClosed = errors.New("cacheguard: closed")
)

var (
	errNoLoader = errors.New("cacheguard: no loader; pass one or use WithLoader")
	errOwnKey   = errors.New("cacheguard: a loader asked for the key that it is loading; read the source directly")
)

// because returns an error that matches both a sentinel and its cause.
func because(sentinel, cause error) error { return fmt.Errorf("%w: %w", sentinel, cause) }
