package store

import (
	"cmp"
	"context"
	"time"
)

const (
	// maxTagLife is how long a generation outlives its last use, if its entries have no TTL.
	maxTagLife = 30 * 24 * time.Hour
	// tagSlack covers the load between a claim and its fill.
	tagSlack = time.Minute
)

// generations is the state of one entry's tags.
type generations struct {
	stamper
	err error
}

// tagUse has the generations of each of a list of entries. It is nil if none has tags.
type tagUse []generations

func (u tagUse) of(i int) *generations {
	if u == nil {
		return &generations{}
	}
	return &u[i]
}

// useTags returns the generations of the tags of n entries. It creates those that
// are missing, and makes all of them outlast entries that live for life.
func (c *Conn) useTags(ctx context.Context, n int, tagsOf func(int) []string, life time.Duration) tagUse {
	var calls []call
	places := map[string]int{}
	if life == Forever {
		life = maxTagLife
	}
	for i := range n {
		for _, tag := range tagsOf(i) {
			if _, listed := places[tag]; !listed {
				places[tag] = len(calls)
				calls = append(calls, call{script: tagUseScript, key: tag, args: []string{c.nonce(), millis(life + tagSlack)}})
			}
		}
	}
	if calls == nil {
		return nil
	}
	tickets := c.run(ctx, calls...)
	use := make(tagUse, n)
	for i := range use {
		for _, tag := range tagsOf(i) {
			text, now, err := tickets[places[tag]].wait(ctx)
			use[i].add(text, now)
			use[i].err = cmp.Or(use[i].err, err)
		}
	}
	return use
}
