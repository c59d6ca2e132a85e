package store

import (
	"cmp"
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Ref names an entry, and the generations of its tags, by their Redis keys.
type Ref struct {
	Key  string
	Tags []string
}

// Read calls found with the entry of each of n refs, except those without a key. If
// timed, each has its freshness left; if not, Redis's clock is read only when an entry
// needs it, and found is then called for all of them again.
func (c *Conn) Read(ctx context.Context, n int, refOf func(int) Ref, timed bool, found func(int, Entry)) {
	// A single key, with a few tags, stays on the stack.
	keys, tickets := make([]string, 0, 4), make([]ticket, 0, 4)
	if n > 1 {
		keys, tickets = make([]string, 0, n), make([]ticket, 0, n)
	}
	for i := range n {
		if ref := refOf(i); ref.Key != "" {
			keys = append(append(keys, ref.Tags...), ref.Key)
		}
	}
	if len(keys) == 0 {
		return
	}
	tickets = c.get(ctx, keys, timed, tickets)

	judged := true
	for i := range n {
		ref := refOf(i)
		if ref.Key == "" {
			continue
		}
		var tags stamper
		var tagErr error
		for _, t := range tickets[:len(ref.Tags)] {
			text, now, err := t.wait(ctx)
			tags.add(text, now)
			tagErr = cmp.Or(tagErr, err)
		}
		text, now, err := tickets[len(ref.Tags)].wait(ctx)
		tickets = tickets[len(ref.Tags)+1:]
		if err != nil || tagErr != nil {
			found(i, Entry{Err: cmp.Or(err, tagErr)})
			continue
		}
		entry, ok := parseEntry(text, tags.stamp(), now)
		found(i, entry)
		judged = judged && ok
	}
	if !judged && !timed {
		c.Read(ctx, n, refOf, true, found)
	}
}

func (c *Conn) get(ctx context.Context, keys []string, timed bool, tickets []ticket) []ticket {
	return exchange(ctx, c, func(n *node) *lane[string] { return &n.reads }, keys, timed, tickets)
}

// sendReads reads a batch with one MGET, which gives "" for a key that is missing
// or of another type.
func (c *Conn) sendReads(ctx context.Context, rdb redis.UniversalClient, keys []string, timed bool) (replies, error) {
	if c.cluster != nil {
		return c.sendClusterReads(ctx, rdb, keys, timed)
	}
	args := make([]any, 1, 1+len(keys))
	args[0] = "mget"
	for _, key := range keys {
		args = append(args, key)
	}
	mget := redis.NewStringSliceCmd(ctx, args...)
	var r replies
	var err error
	if timed {
		clock := redis.NewTimeCmd(ctx, "time")
		err = cmp.Or(process(ctx, rdb, []redis.Cmder{mget, clock}), mget.Err(), clock.Err())
		r.now = clock.Val().UnixMilli()
	} else {
		err = rdb.Process(ctx, mget)
	}
	if r.texts = mget.Val(); err == nil && len(r.texts) != len(keys) {
		err = errors.New("MGET returned the wrong number of values")
	}
	return r, err
}

// sendClusterReads pipelines GETs, since an MGET cannot cross slots. The clock is
// read by a script, because a command without a key goes to any node.
func (c *Conn) sendClusterReads(ctx context.Context, rdb redis.UniversalClient, keys []string, timed bool) (replies, error) {
	gets := make([]*redis.StringCmd, len(keys), len(keys)+1)
	for i, key := range keys {
		gets[i] = redis.NewStringCmd(ctx, "get", key)
	}
	if timed {
		gets = append(gets, redis.NewStringCmd(ctx, "eval", clockSource, 1, keys[0]))
	}
	r := replies{texts: make([]string, len(keys))}
	if err := process(ctx, rdb, gets); err != nil {
		return r, err
	}
	for i, get := range gets[:len(keys)] {
		r.texts[i] = get.Val()
		if err := get.Err(); err != nil && !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE") {
			r.refuse(err, i)
		}
	}
	var err error
	if timed {
		r.now, err = gets[len(keys)].Int64()
	}
	return r, err
}

const clockSource = `local t = redis.call('TIME') return string.format('%d', t[1] * 1000 + math.floor(t[2] / 1000))`
