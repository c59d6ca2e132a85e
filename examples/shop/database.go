package main

import (
	"context"
	"database/sql"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite" // pure Go: no C compiler needed
)

const (
	poolSize = 4
	pageSize = 20
)

//go:embed schema.sql
var schema string

// Product is a row of the products table, and the body of its page.
type Product struct {
	ID       int64  `json:"id"`
	Category string `json:"category"`
	Name     string `json:"name"`
	Cents    int64  `json:"cents"`
}

// Page names one page of a category's list. The first is number 1.
type Page struct {
	Category string
	Number   int
}

// database knows nothing of the cache. Its reads already have the shape of loaders.
type database struct{ *sql.DB }

func openDatabase(path string) (database, error) {
	file := (&url.URL{Path: path}).EscapedPath()
	db, err := sql.Open("sqlite", "file:"+file+"?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return database{}, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	return database{db}, nil
}

// migrate creates and stocks the table if there is none, and reports whether it did.
func (db database) migrate(ctx context.Context) (created bool, err error) {
	err = db.transact(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, `SELECT count(*) = 0 FROM sqlite_schema WHERE name = 'products'`).Scan(&created)
		if err == nil && created {
			_, err = tx.ExecContext(ctx, schema)
		}
		return err
	})
	return created, err
}

func (db database) product(ctx context.Context, id int64) (p Product, err error) {
	err = db.QueryRowContext(ctx, `SELECT id, category, name, cents FROM products WHERE id = ?`, id).Scan(p.columns()...)
	return p, err
}

func (db database) products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	list, err := json.Marshal(ids)
	if err != nil {
		return nil, err
	}
	var p Product
	found := make(map[int64]Product, len(ids))
	err = db.each(ctx, p.columns(), func() error { found[p.ID] = p; return nil },
		`SELECT id, category, name, cents FROM products WHERE id IN (SELECT value FROM json_each(?))`, string(list))
	return found, err
}

// page returns the ids on a page, newest first.
func (db database) page(ctx context.Context, page Page) (ids []int64, err error) {
	var id int64
	err = db.each(ctx, []any{&id}, func() error { ids = append(ids, id); return nil },
		`SELECT id FROM products WHERE category = ? ORDER BY id DESC LIMIT ? OFFSET ?`, page.Category, pageSize, (page.Number-1)*pageSize)
	if err == nil && len(ids) == 0 {
		return nil, sql.ErrNoRows // so that a made-up category is cached briefly, and counted as absent
	}
	return ids, err
}

func (db database) allIDs(ctx context.Context, add func(int64) error) error {
	var id int64
	return db.each(ctx, []any{&id}, func() error { return add(id) }, `SELECT id FROM products`)
}

func (db database) insert(ctx context.Context, p Product) (id int64, err error) {
	err = db.QueryRowContext(ctx, `INSERT INTO products (category, name, cents) VALUES (?, ?, ?) RETURNING id`,
		p.Category, p.Name, p.Cents).Scan(&id)
	return id, err
}

// update returns the category that the product was in.
func (db database) update(ctx context.Context, p Product) (was string, err error) {
	err = db.transact(ctx, func(tx *sql.Tx) error {
		if err := tx.QueryRowContext(ctx, `SELECT category FROM products WHERE id = ?`, p.ID).Scan(&was); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `UPDATE products SET category = ?, name = ?, cents = ? WHERE id = ?`, p.Category, p.Name, p.Cents, p.ID)
		return err
	})
	return was, err
}

// remove returns the category that the product was in.
func (db database) remove(ctx context.Context, id int64) (was string, err error) {
	err = db.QueryRowContext(ctx, `DELETE FROM products WHERE id = ? RETURNING category`, id).Scan(&was)
	return was, err
}

func (p *Product) columns() []any { return []any{&p.ID, &p.Category, &p.Name, &p.Cents} }

// each scans every row of the query into dest, and calls visit after each.
func (db database) each(ctx context.Context, dest []any, visit func() error, query string, args ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (db database) transact(ctx context.Context, do func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("beginning a transaction: %w", err)
	}
	if err := do(tx); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}
