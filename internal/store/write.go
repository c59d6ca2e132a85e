package store

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// Change is a write to the cache. Keys and tags are Redis keys.
type Change struct {
	Keys []string
	Tags []string
	All  bool
	// Filter drops the Bloom filter, which All does too.
	Filter bool
	// Hold is how long from now a load may still see the old rows. Whatever is
	// claimed in that time expires when it ends.
	Hold time.Duration
	// Writing says that the rows are still being written. That Hold is kept apart, so
	// that it does not prolong the one which follows the write.
	Writing bool
}

// IsZero reports whether the change has nothing to do.
func (ch *Change) IsZero() bool { return len(ch.Keys)+len(ch.Tags) == 0 && !ch.All && !ch.Filter }

// Writer applies changes.
type Writer struct {
	conn   *Conn
	filter *Filter
}

// NewWriter returns a writer that also keeps the fleet's filter, if there is one, up to date.
func NewWriter(conn *Conn, filter *Filter) *Writer { return &Writer{conn, filter} }

// Apply sets the Bloom bits of the change's keys, removes its entries with their
// leases, and announces it. It returns the part that must be tried again, and an
// error if an old entry or a false absence may remain until then.
func (w *Writer) Apply(ctx context.Context, ch Change) (rest Change, err error) {
	rest, _, err = w.apply(ctx, ch, "", "")
	return rest, err
}

// Seize is Apply for one key, and takes the key's lease in the same step. A late
// copy of that command can only invalidate, as nobody fills under its token.
// If only the lease is refused, the error comes with nothing to try again.
func (w *Writer) Seize(ctx context.Context, ref Ref, hold, life time.Duration) (lease *Lease, rest Change, err error) {
	ch := Change{Keys: []string{ref.Key}, Hold: hold}
	tags := w.conn.useTags(ctx, 1, func(int) []string { return ref.Tags }, life).of(0)
	if errors.Is(tags.err, ErrUnavailable) {
		return nil, ch, tags.err
	}
	if tags.err != nil {
		rest, err = w.Apply(ctx, ch)
		return nil, rest, cmp.Or(err, tags.err)
	}
	// The prefix keeps Minted from taking it for a load's lease.
	rest, token, err := w.apply(ctx, ch, "set"+w.conn.nonce(), tags.stamp())
	return &Lease{Ref: ref, Token: token, tagLife: life}, rest, err
}

func (w *Writer) apply(ctx context.Context, ch Change, nonce, stamp string) (rest Change, token string, err error) {
	c, hold := w.conn, millis(ch.Hold)
	rest.Hold = ch.Hold
	calls := make([]call, 0, len(ch.Keys)+len(ch.Tags)+1)
	keyArgs, tagArgs := []string{"mark", hold, announce, nonce, stamp}, []string{hold}
	if ch.Writing {
		keyArgs[0] = "writing"
	}
	for _, key := range ch.Keys {
		calls = append(calls, call{script: invalidateScript, key: key, args: keyArgs})
	}
	for _, tag := range ch.Tags {
		calls = append(calls, call{script: tagDropScript, key: tag, args: tagArgs})
	}
	entries := len(calls)
	bits := w.filter.add(ch.Keys, ch.Hold)
	tickets := c.run(ctx, append(calls, bits.calls...)...)

	for i, t := range tickets[:entries] {
		text, _, failure := t.wait(ctx)
		token = c.announced(text)
		switch err = cmp.Or(err, failure); {
		case failure != nil && i < len(ch.Keys):
			rest.Keys = append(rest.Keys, calls[i].key)
		case failure != nil:
			rest.Tags = append(rest.Tags, calls[i].key)
		}
	}
	if failure := bits.finish(ctx, tickets[entries:]); failure != nil {
		if w.filter.mayExist() {
			rest.Keys, err = ch.Keys, cmp.Or(err, failure)
		} else {
			// A dead node that holds no filter must not fail the writes to all others.
			rest.Filter = true
		}
	}
	if ch.All || ch.Filter {
		if failure := w.clear(ctx, ch, err); failure != nil {
			rest.All, rest.Filter, err = ch.All, true, cmp.Or(err, failure)
		}
	}
	return rest, token, err
}

// The values of the scripts' argument that says whether to publish.
const (
	announce = "1"
	silent   = ""
)

// announced strips the sign with which a script says that its PUBLISH was refused.
func (c *Conn) announced(reply string) string {
	reply, refused := strings.CutPrefix(reply, "!")
	if refused {
		c.log.Once("Redis refuses PUBLISH, so other instances' local tiers miss this one's writes; docs/operations.md has the ACL rule")
	}
	return reply
}

func (w *Writer) clear(ctx context.Context, ch Change, earlier error) error {
	c := w.conn
	if c.cluster == nil && errors.Is(earlier, ErrUnavailable) {
		return earlier // no second timeout
	}
	if err := w.filter.drop(ctx, ch.Hold); err != nil || !ch.All {
		return err
	}
	// The mark must be there before the scan, and local tiers emptied after it.
	all := Change{Tags: []string{c.All()}, Hold: ch.Hold}
	if _, err := w.Apply(ctx, all); err != nil {
		return err
	}
	masters, err := c.masters(ctx)
	for _, master := range masters {
		if failure := c.sweep(ctx, master); failure != nil && !c.retired(master) {
			err = cmp.Or(err, failure)
		}
	}
	if err == nil {
		_, err = w.Apply(ctx, all)
	}
	return err
}

func (c *Conn) masters(ctx context.Context) ([]redis.Cmdable, error) {
	if c.cluster == nil {
		return []redis.Cmdable{c.client(uptime())}, nil
	}
	return within(ctx, c, func(ctx context.Context) (masters []redis.Cmdable, err error) {
		var mu sync.Mutex
		err = c.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			masters = append(masters, master)
			return nil
		})
		return masters, err
	})
}

// retired reports whether no key is routed to a master. A Cluster goes on listing a dead
// master that has been replaced.
func (c *Conn) retired(master redis.Cmdable) bool {
	const everySlot = 110_000 // the numbers below this, as keys, fall in all 16,384 slots
	if c.cluster == nil {
		return false
	}
	for n := range everySlot {
		if owner, err := c.cluster.MasterForKey(c.ctx, strconv.Itoa(n)); err != nil || owner == master {
			return false
		}
	}
	return true
}

// sweep invalidates the entries on one server. It uses the script and not DEL, which
// would take the marks of writes in progress with it.
func (c *Conn) sweep(ctx context.Context, master redis.Cmdable) error {
	pattern, args := patternEscaper.Replace(c.Entries())+"*", []string{"mark", "0", silent, "", ""}
	for cursor := uint64(0); ; {
		page, err := within(ctx, c, func(ctx context.Context) (*redis.ScanCmd, error) {
			page := master.Scan(ctx, cursor, pattern, 1000)
			return page, page.Err()
		})
		if err != nil {
			return err
		}
		keys, next := page.Val()
		calls := slices.Grow([]call(nil), len(keys))
		for _, key := range keys {
			calls = append(calls, call{script: invalidateScript, key: key, args: args})
		}
		for _, t := range c.run(ctx, calls...) {
			if _, _, err := t.wait(ctx); err != nil {
				return err
			}
		}
		if cursor = next; cursor == 0 {
			return nil
		}
	}
}
