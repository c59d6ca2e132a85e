package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // pure Go: no C compiler needed
)

const (
	catalogueSize = 200 // ids run from 1 to this
	hotProduct    = 1
	poolSize      = 2 // connections to the database, shared by all instances
)

// Product is what a product's page shows.
type Product struct {
	ID         int64
	Name       string
	Cents      int
	AlsoBought string
}

//go:embed shop.sql
var shopSQL string

// productSQL is worth caching: it goes through every order that has the product.
const productSQL = `
	SELECT id, name, cents, (
		SELECT other.name
		FROM order_lines AS this
		JOIN order_lines AS beside USING (order_id)
		JOIN products AS other ON other.id = beside.product_id
		WHERE this.product_id = products.id AND other.id <> products.id
		GROUP BY other.id
		ORDER BY count(*) DESC, other.id
		LIMIT 1
	)
	FROM products
	WHERE id = ?`

// database is the shop's SQLite file, in a temporary directory.
type database struct {
	pool *sql.DB
	dir  string
	// catalogue is every product, read once: what the caches are stocked with
	// and what their answers are checked against.
	catalogue map[int64]Product
}

func openDatabase(ctx context.Context) (*database, error) {
	dir, err := os.MkdirTemp("", "flashsale")
	if err != nil {
		return nil, fmt.Errorf("making a directory for the database: %w", err)
	}
	pool, err := sql.Open("sqlite", filepath.Join(dir, "shop.db"))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)

	db := &database{pool: pool, dir: dir, catalogue: make(map[int64]Product)}
	if err := db.fill(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("filling the database: %w", err), db.Close())
	}
	return db, nil
}

func (db *database) fill(ctx context.Context) error {
	_, err := db.pool.ExecContext(ctx, shopSQL, sql.Named("products", catalogueSize), sql.Named("hot", hotProduct))
	for id := int64(1); id <= catalogueSize && err == nil; id++ {
		db.catalogue[id], err = db.Product(ctx, id)
	}
	return err
}

// Product is the loader. It needs no adapter: cacheguard takes sql.ErrNoRows for absence.
func (db *database) Product(ctx context.Context, id int64) (Product, error) {
	var p Product
	err := db.pool.QueryRowContext(ctx, productSQL, id).Scan(&p.ID, &p.Name, &p.Cents, &p.AlsoBought)
	return p, err
}

// ProductIDs is the scan that the Bloom filter is built from.
func (db *database) ProductIDs(ctx context.Context, add func(int64) error) error {
	rows, err := db.pool.QueryContext(ctx, `SELECT id FROM products`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return err
		}
		if err := add(id); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (db *database) Close() error { return errors.Join(db.pool.Close(), os.RemoveAll(db.dir)) }
