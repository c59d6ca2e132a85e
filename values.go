package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
	"github.com/cacheguard/cacheguard/internal/value"
)

// source is the user's loader, in either of its forms.
type source[K comparable, V any] struct {
	one  Loader[K, V]
	many BatchLoader[K, V]
}

func (s source[K, V]) exists() bool { return s.one != nil || s.many != nil }

// A row is what the source said about a key.
type row[V any] struct {
	value  V
	absent error // matches ErrNotFound; nil if the row exists
}

// values turns what the source says into entries, and entries into answers.
type values[K comparable, V any] struct {
	*parts
	codec    *value.Codec[V]
	absence  absence
	notFound error // absence, boxed once

	ttl, nullTTL time.Duration
	ttlOf        func(K, V) time.Duration
	jitter       float64
}

func newValues[K comparable, V any](p *parts, cfg *config, codec *value.Codec[V], ttlOf func(K, V) time.Duration) *values[K, V] {
	v := &values[K, V]{parts: p, codec: codec, absence: newAbsence(cfg.notFound), ttl: cfg.ttl, ttlOf: ttlOf, jitter: cfg.jitter}
	v.notFound, v.nullTTL = v.absence, min(time.Minute, cfg.ttl)
	if cfg.nullTTL != nil {
		v.nullTTL = *cfg.nullTTL
	}
	return v
}

// fetch returns a row for each key, or the error of the first call that failed.
func (vs *values[K, V]) fetch(ctx context.Context, src source[K, V], keys []K) ([]row[V], error) {
	rows := make([]row[V], len(keys))
	if src.many != nil && len(keys) > 1 {
		found, err := src.many(ctx, slices.Clone(keys))
		if err == nil {
			for i, key := range keys {
				rows[i] = vs.rowIn(found, key)
			}
			return rows, nil
		}
		if !vs.absence.reportedBy(err) {
			return nil, err
		}
		// The loader did not say which of its keys is absent, so ask for each.
	}
	for i, key := range keys {
		var err error
		if rows[i], err = vs.fetchOne(ctx, src, key); vs.absence.reportedBy(err) {
			rows[i], err = row[V]{absent: append(absence{err}, vs.absence...)}, nil
		}
		if i < len(keys)-1 {
			err = cmp.Or(err, ctx.Err())
		}
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (vs *values[K, V]) fetchOne(ctx context.Context, src source[K, V], key K) (row[V], error) {
	if src.many != nil {
		found, err := src.many(ctx, []K{key})
		return vs.rowIn(found, key), err
	}
	v, err := src.one(ctx, key)
	return vs.row(v), err
}

func (vs *values[K, V]) rowIn(found map[K]V, key K) row[V] {
	if v, ok := found[key]; ok {
		return vs.row(v)
	}
	return row[V]{absent: vs.notFound}
}

func (vs *values[K, V]) row(v V) row[V] {
	if reflect.TypeFor[V]().Kind() == reflect.Pointer && reflect.ValueOf(v).IsNil() {
		return row[V]{absent: vs.notFound}
	}
	return row[V]{value: v}
}

// pack returns the body for a row, and the value that it decodes to. A body whose TTL
// is zero is for sharing in this process only.
func (vs *values[K, V]) pack(key K, r row[V], replaces string) (body store.Body, decoded V, err error) {
	if r.absent != nil {
		return store.Body{Kind: store.Null, TTL: jittered(vs.nullTTL, vs.jitter)}, decoded, nil
	}
	ttl := vs.ttl
	if vs.ttlOf != nil {
		ttl = min(vs.ttlOf(key, r.value), maxDuration)
	}
	payload, decoded, err := vs.codec.Encode(r.value)
	if err != nil {
		vs.stats.unstorable.Add(1)
		return body, r.value, fmt.Errorf("cacheguard: the value cannot be stored: %w", err)
	}
	return store.Body{Kind: store.Value, Type: vs.codec.Print(replaces), Payload: payload, TTL: jittered(ttl, vs.jitter)}, decoded, nil
}

// settle answers a lookup from the entry that it has seen, unless that is damaged or
// was written for another type.
func (vs *values[K, V]) settle(l *lookup[K, V], from Source) bool {
	switch l.seen.Kind {
	case store.Null:
		l.miss(vs.notFound, from)
	case store.Value:
		v, err := vs.codec.Decode(l.seen.Type, l.seen.Payload)
		if err != nil {
			l.seen.Kind = store.Nothing
			return false
		}
		l.answer(v, from)
	case store.Nothing:
		return false
	}
	return true
}

// loadDirectly settles lookups under Bypass.
func (vs *values[K, V]) loadDirectly(ctx context.Context, lookups []lookup[K, V], src source[K, V]) {
	var keys []K
	for i := range unsettled(lookups) {
		l := &lookups[i]
		keys = append(keys, l.key)
	}
	var rows []row[V]
	err := ErrNotCached
	if src.exists() && keys != nil {
		err = task.Protect(func() (err error) {
			rows, err = vs.fetch(ctx, src, keys)
			return err
		})
	}
	for i := range unsettled(lookups) {
		l := &lookups[i]
		if err != nil {
			l.fail(err)
			continue
		}
		if rows[0].absent != nil {
			l.miss(rows[0].absent, FromLoader)
		} else {
			l.answer(rows[0].value, FromLoader)
		}
		rows = rows[1:]
	}
}

// conclude counts how lookups ended. One that is still open was a Peek.
func (vs *values[K, V]) conclude(lookups []lookup[K, V]) {
	var n tally
	for i := range lookups {
		l := &lookups[i]
		switch {
		case l.state == open && l.seen.Err != nil:
			l.fail(because(ErrNotCached, l.seen.Err))
		case l.state == open:
			l.fail(ErrNotCached)
		case l.state == filtered:
			l.err = vs.notFound
		case l.state == failed && !l.missed && errors.Is(l.err, ErrInvalidKey):
			vs.stats.invalidKeys.Add(1)
		}
		n.add(l.state, l.Source, l.missed, l.shared)
	}
	vs.stats.add(&n)
}
