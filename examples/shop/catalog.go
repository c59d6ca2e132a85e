package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/cacheprom"
)

const maxPage = 1000

// catalog is the database behind its caches. A list caches only ids, so a product is
// stored once and a change of price invalidates one key.
type catalog struct {
	db       database
	log      *slog.Logger
	products *cacheguard.Client[int64, Product]
	pages    *cacheguard.Client[Page, []int64]
}

func newCatalog(db database, rdb redis.UniversalClient, metrics *cacheprom.Collector, loadsPerCaller int, log *slog.Logger) (*catalog, error) {
	// One budget for both caches, which leaves a connection for writes.
	budget := cacheguard.MaxLoads(poolSize - 1)
	common := func(name string, own ...cacheguard.Option) []cacheguard.Option {
		return append(own,
			cacheguard.WithPrefix("shop"),
			cacheguard.WithLogger(log),
			cacheguard.WithLocal(10_000, 10*time.Second),
			cacheguard.WithRateLimit(float64(loadsPerCaller), 2*loadsPerCaller, callerOf),
			cacheguard.WithLoadTimeout(3*time.Second),
			cacheguard.WithLoadBreaker(0.5, 5*time.Second),
			cacheguard.WithStaleIfError(time.Hour),
			cacheguard.WithGuard(budget),
			cacheguard.WithGuard(metrics.Guard(name)),
		)
	}

	products, err := cacheguard.New[int64, Product](rdb, "product", common("product",
		cacheguard.WithTTL(10*time.Minute),
		cacheguard.WithRefreshAhead(0.1),
		cacheguard.WithValidator(checkID),
		cacheguard.WithBloom(100_000, 0.01, db.allIDs),
	)...)
	if err != nil {
		return nil, err
	}
	pages, err := cacheguard.New[Page, []int64](rdb, "page", common("page",
		cacheguard.WithTTL(time.Minute),
		cacheguard.WithValidator(checkPage),
		cacheguard.WithTags(func(p Page) []string { return []string{p.Category} }),
		cacheguard.WithClone(slices.Clone[[]int64]),
	)...)
	if err != nil {
		return nil, errors.Join(err, products.Close())
	}

	c := &catalog{db, log, products, pages}
	if err := metrics.Add(products, pages); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *catalog) product(ctx context.Context, id int64) (Product, error) {
	return c.products.Get(ctx, id, c.db.product)
}

func (c *catalog) list(ctx context.Context, page Page) ([]Product, error) {
	ids, err := c.pages.Get(ctx, page, c.db.page)
	if err != nil && !errors.Is(err, cacheguard.ErrNotFound) {
		return nil, err
	}
	found, err := c.products.GetMany(ctx, ids, c.db.products)
	if err != nil {
		return nil, err
	}
	list := make([]Product, 0, len(ids))
	for _, id := range ids {
		// The ids may be from before a product was moved or removed.
		if p, ok := found[id]; ok && p.Category == page.Category {
			list = append(list, p)
		}
	}
	return list, nil
}

// create cannot use Write, which needs the key beforehand. Delete is what tells the Bloom
// filter of the new id, and removes a null marker for it.
func (c *catalog) create(ctx context.Context, p Product) (_ Product, err error) {
	if p.ID, err = c.db.insert(ctx, p); err != nil {
		return Product{}, err
	}
	c.invalidated(c.products.Delete(ctx, p.ID))
	c.invalidated(c.pages.DeleteTag(ctx, p.Category))
	return p, nil
}

func (c *catalog) update(ctx context.Context, p Product) error {
	return c.products.Write(ctx, []int64{p.ID}, func(ctx context.Context) error {
		was, err := c.db.update(ctx, p)
		if err == nil && was != p.Category {
			c.invalidated(c.pages.DeleteTag(ctx, was, p.Category))
		}
		return err
	})
}

func (c *catalog) remove(ctx context.Context, id int64) error {
	return c.products.Write(ctx, []int64{id}, func(ctx context.Context) error {
		was, err := c.db.remove(ctx, id)
		if err == nil {
			c.invalidated(c.pages.DeleteTag(ctx, was))
		}
		return err
	})
}

// reset drops whatever was cached from another database.
func (c *catalog) reset(ctx context.Context) {
	c.invalidated(c.products.Clear(ctx))
	c.invalidated(c.pages.Clear(ctx))
}

// invalidated never fails a request, because the row is committed and a client that
// tried again would write it twice. The cache itself logs and retries ErrNotInvalidated.
func (c *catalog) invalidated(err error) {
	if err != nil && !errors.Is(err, cacheguard.ErrNotInvalidated) {
		c.log.Error("an invalidation was lost", "error", err)
	}
}

func (c *catalog) close() error { return errors.Join(c.products.Close(), c.pages.Close()) }

func checkID(id int64) error {
	if id < 1 {
		return errors.New("an id is a whole number from 1")
	}
	return nil
}

func checkPage(p Page) error {
	if p.Number < 1 || p.Number > maxPage {
		return fmt.Errorf("page must be from 1 to %d", maxPage)
	}
	return checkText("category", p.Category)
}

func checkProduct(p Product) error {
	if p.Cents < 0 {
		return errors.New("cents must not be negative")
	}
	return errors.Join(checkText("category", p.Category), checkText("name", p.Name))
}

func checkText(field, text string) error {
	if text == "" || len(text) > 100 {
		return fmt.Errorf("%s must have from 1 to 100 bytes", field)
	}
	return nil
}
