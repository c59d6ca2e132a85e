package store

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"
)

// RenewEvery is how often the holder of a lease must renew it. A lease lasts three
// and a half times as long (lua/entry.lua).
const RenewEvery = time.Second

// AnyVersion makes a claim replace whatever entry it finds.
const AnyVersion = "*"

var errBadReply = errors.New("a script's reply cannot be read")

// Outcome is how a claim ended.
type Outcome int

// The outcomes of a claim.
const (
	Failed  Outcome = iota // Redis did not answer, or refused
	Found                  // someone has filled it meanwhile
	Granted                // ours to load
	Held                   // another holds the lease
)

// Holder is what the holder of a lease is doing.
type Holder string

// The states of a lease.
const (
	Loading Holder = ""  // loading, or has not said yet
	Queued  Holder = "q" // waiting for a load slot
	Setting Holder = "s" // storing a value that it already has
)

// Lease is the right to fill an entry. Any write to the entry revokes it.
type Lease struct {
	Ref
	Token   string
	now     int64         // Redis's clock when it was claimed
	mark    time.Duration // from then, how long a recent write lets the entry live; zero if there is none
	tagLife time.Duration // how long its tags' generations are known to last
}

// Marked reports whether a recent DeleteTag or Clear limits the lease. The entry
// learns of that from the next renewal or the fill.
func (l *Lease) Marked() bool { return l.mark > 0 }

func (l *Lease) markTime() string {
	if !l.Marked() {
		return "0"
	}
	return strconv.FormatInt(l.now+l.mark.Milliseconds(), 10)
}

// Claim asks for the lease on an entry. The caller sets Ref and Replace.
type Claim struct {
	Lease
	Replace string // the version of an entry that the caller cannot use

	Outcome Outcome
	Entry   Entry  // if Found; its Err if Failed
	Holder  Holder // if Held
}

// Minted reports whether this connection was granted the token for a load.
func (c *Conn) Minted(token string) bool { return strings.HasPrefix(token, c.id) }

// Claim settles each claim, for entries that will live for about life.
func (c *Conn) Claim(ctx context.Context, claims []*Claim, life time.Duration) {
	tags := c.useTags(ctx, len(claims), func(i int) []string { return claims[i].Tags }, life)
	calls, nonce := make([]call, 0, len(claims)), c.nonce()
	for i, claim := range claims {
		if tags.of(i).err == nil {
			calls = append(calls, call{script: claimScript, key: claim.Key, args: []string{nonce, tags.of(i).stamp(), claim.Replace}})
		}
	}
	tickets := c.run(ctx, calls...)
	for i, claim := range claims {
		text, tag := "", tags.of(i)
		err := tag.err
		if err == nil {
			text, claim.now, err = tickets[0].wait(ctx)
			tickets = tickets[1:]
		}
		claim.mark, claim.tagLife = tag.mark, life
		if err != nil || !claim.read(text, tag.stamp()) {
			claim.Outcome, claim.Token, claim.Entry = Failed, "", Entry{Err: cmp.Or(err, errBadReply)}
		}
	}
	c.findRefused(ctx, claims)
}

// findRefused reads the entries of claims that a full or read-only Redis has refused.
// The refusal fails a whole batch, and the caller may not have read them before.
func (c *Conn) findRefused(ctx context.Context, claims []*Claim) {
	var refused []*Claim
	for _, claim := range claims {
		if claim.Replace == "" && isReply(claim.Entry.Err) {
			refused = append(refused, claim)
		}
	}
	c.Read(ctx, len(refused), func(i int) Ref { return refused[i].Ref }, true, func(i int, entry Entry) {
		if entry.Kind != Nothing && entry.Left > 0 {
			refused[i].Outcome, refused[i].Entry = Found, entry
		}
	})
}

// read takes the reply of lua/claim.lua.
func (claim *Claim) read(reply, stamp string) bool {
	switch {
	case strings.HasPrefix(reply, "+"):
		claim.Outcome, claim.Token = Granted, reply[1:]
	case strings.HasPrefix(reply, "-"):
		token, flags, _ := strings.Cut(reply[1:], "|")
		claim.Outcome, claim.Token, claim.Holder = Held, token, Holder(strings.TrimSuffix(flags, "w"))
	case strings.HasPrefix(reply, version):
		claim.Outcome, claim.Token = Found, ""
		claim.Entry, _ = parseEntry(reply, stamp, claim.now)
		// The script can take for an entry what is too damaged to have a version here.
		claim.Entry.Version = cmp.Or(claim.Entry.Version, AnyVersion)
	default:
		return false
	}
	return true
}

// HonourClear holds leases to the mark of a recent Clear. It must follow their claims:
// a Clear that marks later than this scans later still, and so revokes them.
// If the mark cannot be read, it is taken to be a whole lag away.
func (c *Conn) HonourClear(ctx context.Context, leases []*Lease, lag time.Duration) {
	text, now, err := c.get(ctx, []string{c.All()}, true, nil)[0].wait(ctx)
	var all stamper
	if all.add(text, now); err != nil {
		all.mark = lag
	}
	for _, lease := range leases {
		lease.mark = max(lease.mark, all.mark)
	}
}

// Renew extends leases. A failure only risks a second load, so it is not reported.
func (c *Conn) Renew(ctx context.Context, leases []*Lease, holder Holder) {
	calls := make([]call, len(leases))
	for i, lease := range leases {
		calls[i] = call{script: renewScript, key: lease.Key, args: []string{lease.Token, string(holder), lease.markTime()}}
	}
	for _, t := range c.run(ctx, calls...) {
		_, _, _ = t.wait(ctx)
	}
}

// Fill ends a lease. The caller sets all but Left and Err.
type Fill struct {
	*Lease
	Body Body          // of kind Nothing to store nothing
	Keep time.Duration // how long past its freshness the body may be served
	Drop bool          // if nothing is stored, remove the old body too

	Left time.Duration // the freshness that was stored; zero if nothing was
	Err  error
}

// Fill stores each body whose lease still stands, and wakes those who wait for it.
func (c *Conn) Fill(ctx context.Context, fills []Fill) {
	calls := make([]call, len(fills))
	for i := range fills {
		calls[i] = fills[i].call()
	}
	var refused []Fill
	var tags []string
	var life time.Duration
	for i, t := range c.run(ctx, calls...) {
		f := &fills[i]
		text, _, err := t.wait(ctx)
		f.Left, f.Err = duration(max(number(text), 0)), err
		if f.Body.Kind != Nothing && isReply(err) {
			refused = append(refused, Fill{Lease: f.Lease, Drop: true})
		}
		if needed := Lifetime(f.Left, f.Keep); f.Left > 0 && needed > f.tagLife {
			tags, life = append(tags, f.Tags...), max(life, needed)
		}
	}
	if refused != nil {
		c.Fill(ctx, refused) // a full Redis still accepts a release
	}
	c.useTags(ctx, 1, func(int) []string { return tags }, life)
}

func (f *Fill) call() call {
	if f.Body.Kind == Nothing {
		return call{script: releaseScript, key: f.Key, args: []string{f.Token, strconv.FormatBool(f.Drop)}}
	}
	return call{script: fillScript, key: f.Key, args: []string{f.Token, millis(f.Body.TTL), millis(f.Keep), f.markTime(), f.Body.encode()}}
}

// Lifetime returns how long an entry stays in Redis.
func Lifetime(ttl, keep time.Duration) time.Duration { return ttl + min(keep, Forever-ttl) }
