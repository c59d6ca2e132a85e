package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cacheguard/cacheguard"
)

// A historyCaller is one goroutine of a history.
type historyCaller struct {
	*history
	historyInstance
	*rand.Rand
	instance int
}

type historyOperation func(*historyCaller, context.Context)

// operations repeats each operation by its weight.
func (h *history) operations() (all []historyOperation) {
	for _, op := range []struct {
		name   string
		weight int
		do     historyOperation
	}{
		{"Get", 220, (*historyCaller).get},
		{"GetMany", 50, (*historyCaller).getMany},
		{"Peek", 50, (*historyCaller).peek},
		{"Delete", 44, (*historyCaller).delete},
		{"Write", 14, (*historyCaller).write},
		{"Set", 14, (*historyCaller).set},
		{"DeleteTag", 7, (*historyCaller).deleteTag},
		{"Clear", 1, (*historyCaller).clear},
	} {
		if !slices.Contains(h.without, op.name) && (h.tags || op.name != "DeleteTag") {
			all = append(all, slices.Repeat([]historyOperation{op.do}, op.weight)...)
		}
	}
	return all
}

// id favours a few rows, so that calls collide on them, while the rest live to expire.
func (c *historyCaller) id() int64 {
	if c.IntN(5) < 3 {
		return c.Int64N(4)
	}
	return c.Int64N(historyRows)
}

func (c *historyCaller) ids() []int64 {
	ids := make([]int64, 1+c.IntN(4))
	for i := range ids {
		ids[i] = c.id()
	}
	return ids
}

// loader reads its rows and then dawdles, which is how an old row gets behind a write.
func (c *historyCaller) loader() cacheguard.BatchLoader[int64, product] {
	delay, fails := time.Duration(c.IntN(2000))*time.Microsecond, !c.steady && c.IntN(8) == 0
	if c.IntN(8) == 0 {
		delay *= 15
	}
	return func(_ context.Context, ids []int64) (map[int64]product, error) {
		rows := c.ledger.query(ids)
		for _, id := range ids {
			if c.afterQuery != nil {
				c.afterQuery(id)
			}
		}
		if time.Sleep(delay); fails {
			return nil, errFlakySource
		}
		return rows, nil
	}
}

// deadline makes some callers leave in mid-load, and none sit out a lease that a fault has orphaned.
func (c *historyCaller) deadline(ctx context.Context) (context.Context, context.CancelFunc) {
	switch {
	case c.steady:
		return context.WithCancel(ctx)
	case c.IntN(20) == 0:
		return context.WithTimeout(ctx, time.Millisecond)
	}
	return context.WithTimeout(ctx, time.Second)
}

func (c *historyCaller) get(ctx context.Context) {
	ctx, cancel := c.deadline(ctx)
	defer cancel()
	load, o := c.loader(), c.begin(c.id())
	entry, err := c.cache.GetEntry(ctx, o.id, func(ctx context.Context, id int64) (product, error) {
		rows, err := load(ctx, []int64{id})
		if p, ok := rows[id]; ok || err != nil {
			return p, err
		}
		return product{}, cacheguard.ErrNotFound
	})
	if err == nil && entry.Source != cacheguard.FromLocal {
		o.behind = 0
	}
	c.end(ctx, fmt.Sprintf("Get (%v)", entry.Source), o, entry.Value, err)
}

func (c *historyCaller) getMany(ctx context.Context) {
	ctx, cancel := c.deadline(ctx)
	defer cancel()
	ids, o := c.ids(), c.begin(0)
	found, err := c.cache.GetMany(ctx, ids, c.loader())
	if err == nil {
		err = cacheguard.ErrNotFound // of the keys that it left out
	}
	slices.Sort(ids)
	for _, o.id = range slices.Compact(ids) {
		if p, ok := found[o.id]; ok {
			c.end(ctx, "GetMany", o, p, nil)
		} else {
			c.end(ctx, "GetMany", o, p, err)
		}
	}
}

func (c *historyCaller) peek(ctx context.Context) { c.peekAt(ctx, c.id()) }

func (c *historyCaller) peekAt(ctx context.Context, id int64) {
	o := c.begin(id)
	if p, err := c.cache.Peek(ctx, id); !errors.Is(err, cacheguard.ErrNotCached) {
		c.end(ctx, "Peek", o, p, err)
	}
}

func (c *historyCaller) begin(id int64) observation {
	return observation{instance: c.instance, id: id, began: time.Now(), behind: c.behind}
}

// historyFallback is what a history's WithFallback must return. It says nothing about a row.
func historyFallback(context.Context, int64, error) (product, error) {
	return product{Version: -1}, nil
}

func (c *historyCaller) end(ctx context.Context, call string, o observation, p product, err error) {
	o.value, o.absent = p, errors.Is(err, cacheguard.ErrNotFound)
	switch {
	case p.Version == -1:
	case err == nil || o.absent:
		c.reads.Add(1)
		c.note(c.instance, call, c.ledger.judge(o))
		clear(p.Tags) // the caller's own copy, so nobody else may see this
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
	case c.steady || !errors.Is(err, errFlakySource) && !errors.Is(err, cacheguard.ErrOverloaded):
		c.note(c.instance, call, fmt.Errorf("failed read: %w", err))
	}
}

func (c *historyCaller) commit(ids []int64, usual rowChange) {
	for _, id := range ids {
		if c.IntN(4) == 0 {
			c.ledger.commit(id, removeRow)
		} else {
			c.ledger.commit(id, usual)
		}
	}
}

func (c *historyCaller) delete(ctx context.Context) {
	ids := c.ids()
	c.commit(ids, upsertRow)
	covered := c.ledger.cover(c.instance, ids)
	c.invalidated("Delete", covered, c.cache.Delete(ctx, ids...))
}

func (c *historyCaller) write(ctx context.Context) {
	var covered cover
	ids, outcome := c.ids(), []error{nil, errFlakySource}[c.IntN(2)]
	err := c.cache.Write(ctx, ids, func(context.Context) error {
		c.commit(ids, upsertRow)
		covered = c.ledger.cover(c.instance, ids)
		time.Sleep(time.Millisecond)
		return outcome // as when a commit's reply is lost
	})
	if !errors.Is(err, outcome) {
		c.note(c.instance, "Write", fmt.Errorf("returned %w for %w", err, outcome))
	}
	// Write does not say whether Redis confirmed it.
	if err = nil; c.cache.Stats().PendingInvalidations > 0 {
		err = cacheguard.ErrNotInvalidated
	}
	c.invalidated("Write", covered, err)
}

func (c *historyCaller) set(ctx context.Context) {
	id := c.id()
	c.ledger.setting[id].Lock()
	defer c.ledger.setting[id].Unlock()
	p := c.ledger.change(id, upsertRow)
	covered := c.ledger.cover(c.instance, []int64{id})
	err := c.cache.Set(ctx, id, p)
	if !errors.Is(err, cacheguard.ErrNotInvalidated) {
		err = nil // a value that could not be stored has still invalidated its key
	}
	c.invalidated("Set", covered, err)
}

func (c *historyCaller) deleteTag(ctx context.Context) {
	id, change := c.id(), upsertRow
	if c.bloom {
		change = updateRow
	}
	c.commit([]int64{id}, change)
	covered := c.ledger.cover(c.instance, slices.DeleteFunc(ledgerIDs(), func(other int64) bool { return shelfOf(other) != shelfOf(id) }))
	covered.valuesOnly = c.bloom
	c.invalidated("DeleteTag", covered, c.cache.DeleteTag(ctx, shelfOf(id)))
}

func (c *historyCaller) clear(ctx context.Context) {
	c.commit(c.ids(), upsertRow)
	covered := c.ledger.cover(c.instance, ledgerIDs())
	c.invalidated("Clear", covered, c.cache.Clear(ctx))
}

func (c *historyCaller) invalidated(call string, covered cover, err error) {
	c.enforce(covered, err == nil)
	switch {
	case err == nil:
		c.confirmed.Add(1)
	case errors.Is(err, cacheguard.ErrNotInvalidated):
		c.unconfirmed.Add(1)
	default:
		c.note(c.instance, call, err)
	}
}
