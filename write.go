package cacheguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cacheguard/cacheguard/internal/store"
	"github.com/cacheguard/cacheguard/internal/task"
)

const (
	// writeHold is how long an old value can outlive a writer that dies inside Write.
	writeHold = 3 * store.RenewEvery

	firstWriteRetry = 50 * time.Millisecond
	lastWriteRetry  = 500 * time.Millisecond
)

// Delete tells the cache that these rows were inserted, changed or removed. Call it
// after the commit. Once it has returned nil, no read that starts later gets what was
// loaded before it.
//
// The row has changed whether or not its request is still there, so Delete goes ahead
// on a context that has ended, and past an invalid key. If Redis does not confirm it
// within the Redis timeout, the error matches [ErrNotInvalidated].
func (c *Client[K, V]) Delete(ctx context.Context, keys ...K) error {
	entries, invalid := c.keys.entries(keys)
	return errors.Join(c.invalidate(ctx, store.Change{Keys: entries}), invalid)
}

// DeleteTag is [Client.Delete] for every key that has one of the tags (see [WithTags]),
// at a cost that does not grow with their number. It cannot announce an insert to the
// Bloom filter, which needs the key.
func (c *Client[K, V]) DeleteTag(ctx context.Context, tags ...string) error {
	keys, invalid := c.keys.tagKeys(tags)
	return errors.Join(c.invalidate(ctx, store.Change{Tags: keys}), invalid)
}

// Clear is [Client.Delete] for every key, and drops the Bloom filter. It touches nothing
// else in Redis, but scans all of it. If ctx ends first, the error matches
// [ErrNotInvalidated] and the work goes on in the background.
func (c *Client[K, V]) Clear(ctx context.Context) error {
	return c.invalidate(ctx, store.Change{All: true})
}

func (c *Client[K, V]) invalidate(ctx context.Context, ch store.Change) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if !ch.All || ctx.Err() != nil {
		ctx = context.Background()
	}
	ch.Hold = c.writer.lag
	return c.writer.apply(ctx, ch)
}

// Write runs write, which changes the rows of keys in the source, and then invalidates
// them whatever its outcome. If the process dies in between, the old values are gone
// within three seconds. Reads inside write are under [Bypass].
//
// It returns write's error only, so that nobody repeats a committed write because Redis
// was down. An invalidation that fails is retried, and shows in [Stats].
func (c *Client[K, V]) Write(ctx context.Context, keys []K, write func(context.Context) error) error {
	if c.closed.Load() {
		return ErrClosed
	}
	if write == nil {
		return errors.New("cacheguard: Write: the function is nil; use Delete to only invalidate")
	}
	entries, _ := c.keys.entries(keys) // a key that has no entry needs no invalidation
	defer c.writer.begin(entries)()
	return write(Bypass(ctx))
}

// Set stores a value; a nil pointer stores absence. The last call wins, which may not
// be the last commit, so writers that can race should use [Client.Delete].
//
// A value that cannot be stored still invalidates the key. The error then names the
// cause, or is nil if [WithTTLFunc] said not to store it.
func (c *Client[K, V]) Set(ctx context.Context, key K, value V) error {
	ref, err := c.keys.ref(key)
	if err = cmp.Or(err, c.keys.check(key)); err != nil || c.closed.Load() {
		return cmp.Or(c.Delete(ctx, key), err)
	}
	body, _, err := c.values.pack(key, c.values.row(value), "")
	if body.TTL == 0 {
		return errors.Join(c.Delete(ctx, key), err)
	}
	return c.writer.set(ref, body)
}

// writer is the one write path. Every write is a change, which is also what other
// instances hear and what is retried.
type writer struct {
	*parts
	store *store.Writer
	local *localChanges
	lag   time.Duration
	keep  time.Duration
}

func newWriter(p *parts, cfg *config, w *store.Writer, local *localChanges) *writer {
	return &writer{p, w, local, cfg.replicaLag, cfg.keep()}
}

func (w *writer) apply(ctx context.Context, ch store.Change) error {
	if ch.IsZero() {
		return nil
	}
	w.stats.invalidations.Add(1)
	rest, err := w.store.Apply(ctx, ch)
	return w.conclude(ch, rest, err)
}

// conclude takes on what Redis left of a change. The local tier comes last: until Redis
// has dropped the old entry, or this instance ignores it, a read could put it back.
func (w *writer) conclude(ch, rest store.Change, err error) error {
	if w.owed.add(rest) {
		w.tasks.Go(w.retry)
	}
	w.local.apply(ch)
	if err != nil && !rest.IsZero() {
		message := "Redis did not confirm an invalidation; it is being retried"
		if w.tasks.Context().Err() != nil {
			message = "Redis did not confirm an invalidation that outlasted Close; the old entry may last until its TTL"
		}
		w.log.Once(message, "error", err)
		return because(ErrNotInvalidated, err)
	}
	return nil
}

// begin marks keys as being written, until the function that it returns is called.
// Whatever is loaded under the mark expires with it, so no crash can leave it behind.
func (w *writer) begin(keys []string) (end func()) {
	var away atomic.Bool // which does not stop the write
	mark := func() {
		ch := store.Change{Keys: keys, Hold: writeHold + w.lag, Writing: true}
		_, err := w.store.Apply(context.Background(), ch)
		away.Store(errors.Is(err, store.ErrUnavailable))
		w.local.apply(ch)
	}
	mark()
	var renewal task.Repeater
	renewal.Start(store.RenewEvery, mark)
	return func() {
		renewal.Stop()
		ctx := context.Background()
		if away.Load() {
			// The call has paid its Redis timeout. A Redis that is back needs far less.
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, w.redisTimeout/10)
			defer cancel()
		}
		_ = w.apply(ctx, store.Change{Keys: keys, Hold: w.lag})
	}
}

// set is an invalidation that keeps the lease, and a fill under it. What is retried is
// only ever the invalidation, so a late Set cannot overwrite a newer row.
func (w *writer) set(ref store.Ref, body store.Body) error {
	ctx, fill := context.Background(), []store.Fill{{Body: body, Keep: w.keep}}
	if body.Kind == store.Null {
		fill[0].Keep = 0
	}
	w.stats.invalidations.Add(1)
	lease, rest, err := w.store.Seize(ctx, ref, w.lag, store.Lifetime(body.TTL, fill[0].Keep))
	if err := w.conclude(store.Change{Keys: []string{ref.Key}, Hold: w.lag}, rest, err); err != nil {
		return err
	}
	if err == nil {
		fill[0].Lease = lease
		w.conn.Fill(ctx, fill)
		err = fill[0].Err
	}
	if err != nil {
		return fmt.Errorf("cacheguard: the key is invalidated, but its value was not stored: %w", err)
	}
	return nil
}

func (w *writer) retry() {
	ctx := w.tasks.Context()
	for failures := 1; task.Pause(ctx, task.Backoff(failures, firstWriteRetry, lastWriteRetry), nil); failures++ {
		if err := w.flush(ctx); err == nil {
			failures = 0
		}
		if w.owed.rest() {
			return
		}
	}
}

// flush tries once to make every change that is owed.
func (w *writer) flush(ctx context.Context) error {
	ch, asOf := w.owed.list()
	if ch.IsZero() {
		return nil
	}
	rest, err := w.store.Apply(ctx, ch)
	w.owed.paid(asOf, rest)
	if err != nil {
		return because(ErrNotInvalidated, err)
	}
	if rest.IsZero() {
		w.log.Info("pending invalidations have reached Redis")
	}
	return nil
}
