package cacheguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/cacheguard/cacheguard/internal/keys"
	"github.com/cacheguard/cacheguard/internal/store"
)

const (
	maxKeyBytes = 4 << 10
	maxCallers  = 100_000
)

var (
	errKeyTooLong  = fmt.Errorf("%w: its text, or that of a tag, is over 4 KiB; hash it in WithKeyFunc or WithTags", ErrInvalidKey)
	errRateLimited = fmt.Errorf("%w: the caller has started too many loads", ErrOverloaded)
)

// keyspace checks keys and finds their places in Redis.
type keyspace[K comparable] struct {
	names     store.Names
	encoder   *keys.Encoder[K]
	validator func(K) error
	tags      func(K) []string
}

func (s *keyspace[K]) check(key K) error {
	if s.validator != nil {
		if err := s.validator(key); err != nil {
			return because(ErrInvalidKey, err)
		}
	}
	return nil
}

// refusingNaN adds to a validator, which may be nil. No map can find or remove a key that
// differs from itself.
func refusingNaN[K comparable](validate func(K) error) func(K) error {
	return func(key K) error {
		if key != key { //nolint:gocritic // true of NaN
			return errors.New("it holds a NaN")
		}
		if validate == nil {
			return nil
		}
		return validate(key)
	}
}

func (s *keyspace[K]) entry(key K) (string, error) {
	text, err := s.encoder.Encode(key)
	if err != nil {
		return "", because(ErrInvalidKey, err)
	}
	if len(text)-s.encoder.PrefixLen() > maxKeyBytes {
		return "", errKeyTooLong
	}
	return text, nil
}

// tagKeys returns the keys of the tags' generations, leaving out any that is too long.
func (s *keyspace[K]) tagKeys(tags []string) (keys []string, err error) {
	for _, tag := range tags {
		if len(tag) > maxKeyBytes {
			err = errKeyTooLong
		} else {
			keys = append(keys, s.names.Tag(tag))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), err
}

func (s *keyspace[K]) ref(key K) (ref store.Ref, err error) {
	if ref.Key, err = s.entry(key); err == nil && s.tags != nil {
		ref.Tags, err = s.tagKeys(s.tags(key))
	}
	return ref, err
}

// entries returns the Redis keys of the valid keys, and the first error among the rest.
func (s *keyspace[K]) entries(keys []K) (texts []string, first error) {
	texts = make([]string, 0, len(keys))
	for _, key := range keys {
		// A key that only this instance's validator refuses may be cached by others.
		text, err := s.entry(key)
		if err == nil {
			texts, err = append(texts, text), s.check(key)
		}
		if first == nil {
			first = err
		}
	}
	return texts, first
}

// scanned turns a scan of keys into a scan of Redis keys. One that has none can never be read.
func (s *keyspace[K]) scanned(scan Scan[K]) Scan[string] {
	if scan == nil {
		return nil
	}
	return func(ctx context.Context, add func(string) error) error {
		return scan(ctx, func(key K) error {
			if text, err := s.entry(key); err == nil {
				return add(text)
			}
			return nil
		})
	}
}

func (s *keyspace[K]) validate[V any](lookups []lookup[K, V]) {
	for i := 0; s.validator != nil && i < len(lookups); i++ {
		if err := s.check(lookups[i].key); err != nil {
			lookups[i].fail(err)
		}
	}
}

// refuseOwn fails the keys that the caller is loading. It would wait for itself, or
// store the old value as the new one.
func (s *keyspace[K]) refuseOwn[V any](lookups []lookup[K, V], caller *scope, cache *parts) {
	if caller == nil {
		return
	}
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if text, err := s.entry(l.key); err == nil && caller.loads(cache, text) {
			l.fail(errOwnKey)
		}
	}
}

// locate is the last step before any I/O, so it also turns away a caller that has left.
func (s *keyspace[K]) locate[V any](ctx context.Context, lookups []lookup[K, V]) {
	left := ctx.Err()
	for i := range unsettled(lookups) {
		l := &lookups[i]
		var err error
		if l.ref, err = s.ref(l.key); err != nil {
			l.fail(err)
		} else if left != nil {
			l.fail(left)
		}
	}
}

// absence is the error for a row that does not exist. It matches every way of saying
// so, so that callers need not know which tier answered.
type absence []error

func newAbsence(own []error) absence { return append(absence{ErrNotFound, sql.ErrNoRows}, own...) }

func (absence) Error() string { return ErrNotFound.Error() }

func (a absence) Unwrap() []error { return a }

func (a absence) reportedBy(err error) bool {
	return err != nil && slices.ContainsFunc(a, func(target error) bool { return errors.Is(err, target) })
}

// rateLimit limits how often each caller starts a load.
type rateLimit struct {
	perSecond rate.Limit
	burst     int
	caller    func(context.Context) string
	now       func() time.Time
	seed      maphash.Seed
	// Callers go by a hash, so that long names cannot grow the map.
	buckets *otter.Cache[uint64, *rate.Limiter]
}

func newRateLimit(cfg *config) *rateLimit {
	if cfg.burst == 0 {
		return nil
	}
	buckets := otter.Must(&otter.Options[uint64, *rate.Limiter]{MaximumSize: maxCallers})
	return &rateLimit{rate.Limit(cfg.perSecond), cfg.burst, cfg.caller, cfg.now(), maphash.MakeSeed(), buckets}
}

// bucket returns the caller's own limiter.
func (r *rateLimit) bucket(ctx context.Context) *rate.Limiter {
	if r == nil {
		return nil
	}
	var caller uint64
	if r.caller != nil {
		caller = maphash.String(r.seed, r.caller(ctx))
	}
	bucket, _ := r.buckets.ComputeIfAbsent(caller, func() (*rate.Limiter, bool) {
		return rate.NewLimiter(r.perSecond, r.burst), false
	})
	return bucket
}
