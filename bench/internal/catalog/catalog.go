// Package catalog holds the rows that the benchmarks cache.
package catalog

import (
	"context"
	"strconv"
	"time"
)

// Rows is the size of the catalogue, unless a benchmark varies it.
const Rows = 10_000

// Product is about 300 bytes of JSON: strings, a time, a slice and a nested struct.
type Product struct {
	ID          int64     `json:"id"`
	Version     int64     `json:"version"`
	SKU         string    `json:"sku"`
	Name        string    `json:"name"`
	Description string    `json:"description"`
	Cents       int64     `json:"cents"`
	Updated     time.Time `json:"updated"`
	Tags        []string  `json:"tags"`
	Seller      Seller    `json:"seller"`
}

// Seller is nested in Product.
type Seller struct {
	Name    string  `json:"name"`
	Country string  `json:"country"`
	Rating  float64 `json:"rating"`
}

var (
	updated = time.Date(2026, time.March, 14, 9, 26, 53, 0, time.UTC)
	seller  = Seller{Name: "Hillside Supply", Country: "NZ", Rating: 4.7}
)

// NewProduct returns the row with this id.
func NewProduct(id int64) Product {
	return Product{
		ID:          id,
		SKU:         "KT-" + strconv.FormatInt(id, 10),
		Name:        "Enamel camping kettle",
		Description: "Holds 1.5 litres, with a folding handle and a lid that stays on.",
		Cents:       1000 + id,
		Updated:     updated.Add(time.Duration(id%Rows) * time.Second),
		Tags:        []string{"outdoor", "kitchen", "sale"},
		Seller:      seller,
	}
}

// Is reports whether p is the whole row with this id. It looks at a field of
// every kind without allocating, so that checking does not drown a local hit.
func (p *Product) Is(id int64) bool {
	return p.ID == id && p.Cents == 1000+id && p.SKU != "" && len(p.Tags) == 3 &&
		p.Updated.Unix() == updated.Unix()+id%Rows && p.Seller == seller
}

// Key is the string key of a row, for the peers, which take no other kind.
func Key(id int64) string { return strconv.FormatInt(id, 10) }

// Scan lists n ids, from first upwards.
func Scan(first, n int64) func(context.Context, func(int64) error) error {
	return func(_ context.Context, add func(int64) error) error {
		for id := range n {
			if err := add(first + id); err != nil {
				return err
			}
		}
		return nil
	}
}

// Load is a source that costs nothing.
func Load(_ context.Context, id int64) (Product, error) { return NewProduct(id), nil }

// LoadMany is Load for a batch.
func LoadMany(_ context.Context, ids []int64) (map[int64]Product, error) {
	products := make(map[int64]Product, len(ids))
	for _, id := range ids {
		products[id] = NewProduct(id)
	}
	return products, nil
}
