package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"
	"uuid"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/bench/internal/catalog"
	"github.com/cacheguard/cacheguard/bench/internal/contender"
)

// A dataset hides its key and value types behind numeric ids. Negative ids do not exist.
type dataset interface {
	connect(ctx context.Context, name contender.Name, config contender.Config, loads *atomic.Int64) (client, error)
}

// A client is one instance of a contender, with a checked op for each call.
type client struct {
	get, getAbsent, set, delete op
	io.Closer
}

type typed[K comparable, V any] struct {
	keys[K]
	value func(id int64) V
	is    func(value V, id int64) bool
}

type keys[K comparable] struct {
	key  func(id int64) K
	id   func(K) int64
	text func(K) string
}

func (d typed[K, V]) connect(ctx context.Context, name contender.Name, config contender.Config, loads *atomic.Int64) (client, error) {
	cache, err := contender.Open(name, config, contender.Source[K, V]{
		Key: d.text,
		Load: func(_ context.Context, key K) (value V, err error) {
			loads.Add(1)
			if id := d.id(key); id >= 0 {
				return d.value(id), nil
			}
			return value, contender.ErrAbsent
		},
	})
	if err != nil {
		return client{}, err
	}
	if ours, ok := cache.(*contender.Guarded[K, V]); ok && ours.Stats().Bloom != cacheguard.BloomOff {
		err = ours.AwaitBloom(ctx, d.key(0))
	}
	return client{
		Closer: cache,
		get: func(ctx context.Context, id int64) error {
			value, err := cache.Get(ctx, d.key(id))
			if err == nil && !d.is(value, id) {
				return fmt.Errorf("got a wrong value for id %d", id)
			}
			return err
		},
		getAbsent: func(ctx context.Context, id int64) error {
			_, err := cache.Get(ctx, d.key(-1-id))
			return contender.ExpectAbsent(err)
		},
		set:    func(ctx context.Context, id int64) error { return cache.Set(ctx, d.key(id), d.value(id)) },
		delete: func(ctx context.Context, id int64) error { return cache.Delete(ctx, d.key(id)) },
	}, err
}

func same[T any](value T) T { return value }

var intKeys = keys[int64]{same[int64], same[int64], catalog.Key}

// listedKeys makes its keys beforehand, so that a round does not pay for them.
func listedKeys[K comparable](key func(id int64) K, text func(K) string) keys[K] {
	list, ids := make([]K, catalog.Rows), make(map[K]int64, catalog.Rows)
	for id := range int64(catalog.Rows) {
		list[id] = key(id)
		ids[list[id]] = id
	}
	return keys[K]{func(id int64) K { return list[id] }, func(key K) int64 { return ids[key] }, text}
}

func productsBy[K comparable](k keys[K]) dataset {
	return typed[K, catalog.Product]{k, catalog.NewProduct, func(p catalog.Product, id int64) bool { return p.Is(id) }}
}

type listing struct {
	Shop string
	ID   int64
}

var (
	products = productsBy(intKeys)

	byString = productsBy(listedKeys(func(id int64) string { return "enamel-camping-kettle-" + catalog.Key(id) }, same[string]))
	byUUID   = productsBy(listedKeys(func(id int64) uuid.UUID {
		sum := sha256.Sum256([]byte(catalog.Key(id)))
		return uuid.UUID(sum[:16])
	}, uuid.UUID.String))
	byStruct = productsBy(listedKeys(
		func(id int64) listing { return listing{"hillside", id} },
		func(l listing) string { return l.Shop + ":" + catalog.Key(l.ID) }))
)

// flatProduct has no slice, so an assignment copies it.
type flatProduct struct {
	ID, Cents              int64
	SKU, Name, Description string
	Updated                time.Time
	Seller                 catalog.Seller
}

var flatProducts = typed[int64, flatProduct]{
	intKeys,
	func(id int64) flatProduct {
		p := catalog.NewProduct(id)
		return flatProduct{p.ID, p.Cents, p.SKU, p.Name, p.Description, p.Updated, p.Seller}
	},
	func(p flatProduct, id int64) bool { return p.ID == id && p.SKU != "" && p.Seller.Name != "" },
}

var tokens = typed[int64, string]{
	intKeys,
	func(id int64) string { return fmt.Sprintf("%016d", id) },
	func(token string, id int64) bool {
		n, err := strconv.ParseInt(token, 10, 64)
		return err == nil && n == id && len(token) == 16
	},
}

var attributes = typed[int64, map[string]int64]{
	intKeys,
	func(id int64) map[string]int64 {
		m := map[string]int64{"id": id}
		for i := range int64(19) {
			m["attribute"+catalog.Key(i)] = id * i
		}
		return m
	},
	func(m map[string]int64, id int64) bool { return len(m) == 20 && m["id"] == id },
}

func blobs(size int) dataset {
	return typed[int64, []byte]{
		intKeys,
		func(id int64) []byte { return binary.AppendVarint(letters(size, id)[:0], id)[:size] },
		func(blob []byte, id int64) bool {
			n, _ := binary.Varint(blob)
			return n == id && len(blob) == size
		},
	}
}

type document struct {
	ID   int64
	Body string
}

func documents(size int) dataset {
	return typed[int64, document]{
		intKeys,
		func(id int64) document { return document{id, string(letters(size, id))} },
		func(d document, id int64) bool { return d.ID == id && len(d.Body) == size },
	}
}

// letters are random, so that a peer that compresses still moves a value of this size.
func letters(size int, seed int64) []byte {
	random := rand.New(rand.NewPCG(1, uint64(seed)))
	text := make([]byte, size)
	for i := range text {
		text[i] = 'a' + byte(random.IntN(26))
	}
	return text
}
