//nolint:thelper // the functions that take t here are the bodies of tests
package cacheguard_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// getLoading reads key 1 with a loader that would return v.
func getLoading[V any](t *testing.T, cache *cacheguard.Client[int, V], v V) cacheguard.Entry[V] {
	t.Helper()
	entry, err := start(func() (cacheguard.Entry[V], error) {
		return cache.GetEntry(t.Context(), 1, func(context.Context, int) (V, error) { return v, nil })
	}).wait(t)
	require.NoError(t, err)
	return entry
}

func assertRoundTrip[V any](t *testing.T, rdb redis.UniversalClient, v V, opts ...cacheguard.Option) {
	t.Helper()
	cache := newCacheOf[int, V](t, rdb, uuid.New().String(), opts...)
	for _, source := range []cacheguard.Source{cacheguard.FromLoader, cacheguard.FromRedis} {
		assert.Equal(t, cacheguard.Entry[V]{Value: v, Source: source}, getLoading(t, cache, v))
	}
}

func TestPromise5TheSameValueFromEveryTier(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"everyday types come back equal":              everydayTypesComeBackEqual,
		"every caller has a copy of its own":          everyCallerHasItsOwnCopy,
		"the caller that loaded gets a decoded value": theLoadingCallerGetsADecodedValue,
		"a type that would lose a field is refused":   lossyTypesAreRefused,
		"a value that would be altered is not stored": alteredValuesAreNotStored,
		"a damaged or foreign entry is a miss":        damagedEntriesHeal,
		"a key of another Redis type is a miss":       keysOfOtherTypesHeal,
		"an entry that lacks a field is a miss":       rollingDeploysSettle,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func everydayTypesComeBackEqual(t *testing.T) {
	type Audit struct{ Created time.Time }
	type order struct {
		Audit
		ID       uuid.UUID
		Total    int64 `json:"total,string"`
		Big      uint64
		Ratio    float64
		Note     string
		Wait     time.Duration
		Coupon   sql.NullString
		From     netip.Addr
		Blob     []byte
		Raw      json.RawMessage
		Nil, Not []int
		Lines    map[int]*product
		Parent   *order `json:",omitempty"`
	}
	rdb := redistest.Start(t).Client()
	v := order{
		Audit: Audit{time.Date(2026, 3, 4, 5, 6, 7, 891, time.UTC)}, ID: uuid.New(), Total: math.MinInt64, Big: math.MaxUint64, Ratio: 0.1,
		Note: "a|b\x00\"<é>\u2028😀", Wait: time.Second, Coupon: sql.NullString{String: "x", Valid: true}, From: netip.MustParseAddr("192.0.2.1"),
		Blob: []byte{0xff, 0}, Raw: json.RawMessage(`{"a":[1]}`), Not: []int{}, Lines: map[int]*product{1: new(row(1, 1)), 2: nil},
	}
	v.Parent = new(v)
	assertRoundTrip(t, rdb, v)
	assertRoundTrip(t, rdb, &v)
	assertRoundTrip(t, rdb, []byte("\xff|"))
	assertRoundTrip(t, rdb, struct{}{})
	assertRoundTrip[any](t, rdb, map[string]any{"a": []any{1.5, nil, "x"}})
}

func everyCallerHasItsOwnCopy(t *testing.T) {
	server, db := redistest.Start(t), newDatabase(1)
	a, b := newCache(t, server.Client(), cacheguard.WithLocal(10, time.Minute)), newCache(t, server.Client())
	gate, original := db.hold(t), row(1, 1)
	first := start(func() (product, error) {
		return a.Get(t.Context(), 1, func(ctx context.Context, id int64) (product, error) {
			_, err := db.load(ctx, id)
			return original, err
		})
	})
	gate.holds(t, 1)
	callers := append(append(crowdOn(t, a, 1, db, 3), crowdOn(t, b, 1, db, 3)...), first)
	gate.open()
	for _, caller := range callers {
		allReceive(t, row(1, 1), caller)
		caller.value.Tags[0] = "scribbled"
	}
	for _, cache := range []*productCache{a, a, b, b} {
		got := mustGet(t, cache, 1, db).Value
		assert.Equal(t, row(1, 1), got)
		got.Tags[0] = "scribbled"
	}
	assert.Equal(t, row(1, 1), original)
}

func theLoadingCallerGetsADecodedValue(t *testing.T) {
	cache := newCacheOf[int, map[string]any](t, redistest.Start(t).Client(), "settings")
	for range 2 {
		assert.Equal(t, map[string]any{"limit": 3.0}, getLoading(t, cache, map[string]any{"limit": 3}).Value)
	}
}

func assertTypeRefused[V any](t *testing.T, rdb redis.UniversalClient, field string) {
	t.Helper()
	_, err := cacheguard.New[int, V](rdb, "order")
	assert.ErrorContains(t, err, field)
	assert.ErrorContains(t, err, "WithCodec")
	newCacheOf[int, V](t, rdb, "order", cacheguard.WithCodec(codec.JSON()))
}

func lossyTypesAreRefused(t *testing.T) {
	type Priced struct{ price int }
	type Account struct {
		Hash string `json:"-"`
	}
	type Buyer struct{ Name string }
	type Seller struct{ Name string }
	type Sale struct {
		Buyer
		Seller
	}
	type Stamped struct {
		time.Time
		Note string
	}
	rdb := redistest.Start(t).Client()
	_, err := cacheguard.New[int, Priced](rdb, "product")
	assert.EqualError(t, err, "cacheguard: product: field Priced.price is unexported and would be lost; export it or use WithCodec")
	assertTypeRefused[map[string][]*Priced](t, rdb, "Priced.price")
	assertTypeRefused[Account](t, rdb, "Account.Hash")
	assertTypeRefused[Sale](t, rdb, "Seller.Name")
	assertTypeRefused[Stamped](t, rdb, "Stamped.Note")
	assertTypeRefused[struct{ Cause error }](t, rdb, "Cause")
	assertTypeRefused[struct{ Done chan int }](t, rdb, "Done")
	assertTypeRefused[map[float64]int](t, rdb, "float64")

	lossy := newCacheOf[int, Priced](t, rdb, "lossy", cacheguard.WithCodec(codec.JSON()))
	assert.Zero(t, getLoading(t, lossy, Priced{price: 5}).Value, "an explicit codec turns the checks off")
}

func alteredValuesAreNotStored(t *testing.T) {
	type reading struct {
		Text  string
		Level *float64
		Extra any
		Taken time.Time
	}
	server := redistest.Start(t)
	rdb := server.Client()
	for name, v := range map[string]*reading{
		"invalid UTF-8":           {Text: "caf\xe9"},
		"NaN":                     {Level: new(math.NaN())},
		"infinity":                {Level: new(math.Inf(1))},
		"a large integer in any":  {Extra: map[string]any{"id": int64(1<<53 + 1)}},
		"a struct in any":         {Extra: row(1, 1)},
		"bytes in any":            {Extra: []byte("x")},
		"a year with five digits": {Taken: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		var log logs
		cache := newCacheOf[int, *reading](t, rdb, "reading", log.option())
		for range 2 {
			assert.Same(t, v, getLoading(t, cache, v).Value, name)
		}
		assert.Empty(t, server.Keys(), name)
		assert.EqualValues(t, 2, cache.Stats().Unstorable, name)
		assert.Equal(t, 1, log.count("not cached"), name)
	}
}

// assertHeals expects one load of product 1, whose result then replaces whatever was there.
func assertHeals(t *testing.T, cache *productCache, db *database, what string) {
	t.Helper()
	_, err := cache.Peek(t.Context(), 1)
	require.ErrorIs(t, err, cacheguard.ErrNotCached, what)
	for _, source := range []cacheguard.Source{cacheguard.FromLoader, cacheguard.FromRedis} {
		require.Equal(t, cacheguard.Entry[product]{Value: row(1, 1), Source: source}, mustGet(t, cache, 1, db), what)
	}
}

func damagedEntriesHeal(t *testing.T) {
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	cache := newCache(t, rdb)
	mustGet(t, cache, 1, db)
	whole := rdb.Get(t.Context(), "cg:product:1").Val()
	damaged := []string{
		`{"ID":1,"Version":7,"Name":"","Tags":null}`, "null", "\x00\xff\x00", strings.Repeat("|", 20), whole + " ",
		strings.Replace(whole, "cg1", "cg2", 1), strings.Replace(whole, `"Version":1`, `"Version":7`, 1),
		strings.Replace(whole, "|v|", "|n|", 1), strings.Replace(whole, "|v|", "|x|", 1),
		"cg1||9999999999999|0|0||0||junk", "cg1||99999999999999999999|0|0||0||junk", "cg1||0|-5|0||0||junk", storedLease("lost", 9e12),
	}
	for cut := 0; cut < len(whole); cut += 3 {
		damaged = append(damaged, whole[:cut])
	}
	for _, text := range damaged {
		require.NoError(t, rdb.Set(t.Context(), "cg:product:1", text, 0).Err())
		assertHeals(t, cache, db, fmt.Sprintf("%q", text))
		assert.Positive(t, rdb.PTTL(t.Context(), "cg:product:1").Val(), "%q", text)
	}
}

func keysOfOtherTypesHeal(t *testing.T) {
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	cache := newCache(t, rdb)
	for _, command := range []string{"hset", "rpush", "sadd", "zadd"} {
		require.NoError(t, rdb.Del(t.Context(), "cg:product:1").Err())
		require.NoError(t, rdb.Do(t.Context(), command, "cg:product:1", 1, 2).Err())
		assertHeals(t, cache, db, command)
	}
	assert.Zero(t, cache.Stats().RedisErrors)
}

// assertSettles lets two versions of a type read one key in turn, whichever begins. Each
// must always see its own row, and soon neither may load.
func assertSettles[Old, New any](t *testing.T, before Old, after New) {
	t.Helper()
	rdb := redistest.Start(t).Client()
	older, newer := newCacheOf[int, Old](t, rdb, "order"), newCacheOf[int, New](t, rdb, "order")
	for first := range 2 {
		require.NoError(t, older.Delete(t.Context(), 1))
		var sources []cacheguard.Source
		for turn := first; turn < first+6; turn++ {
			if turn%2 == 0 {
				entry := getLoading(t, older, before)
				assert.Equal(t, before, entry.Value)
				sources = append(sources, entry.Source)
			} else {
				entry := getLoading(t, newer, after)
				assert.Equal(t, after, entry.Value)
				sources = append(sources, entry.Source)
			}
		}
		assert.NotContains(t, sources[3:], cacheguard.FromLoader, "%+v and %+v: %v", before, after, sources)
	}
}

func rollingDeploysSettle(t *testing.T) {
	type v1 struct{ Name string }
	type v2 struct {
		Name  string
		Price int
	}
	type sparse1 struct {
		Name string
		Note string `json:",omitempty"`
	}
	type sparse2 struct {
		Name  string
		Note  string `json:",omitempty"`
		Price int    `json:",omitzero"`
	}
	assertSettles(t, v1{"tea"}, v2{"tea", 5})
	assertSettles(t, []*v1{{"tea"}, nil}, []*v2{{"tea", 5}, nil})
	assertSettles(t, map[string]v1{"a": {"tea"}}, map[string]v2{"a": {"tea", 5}})
	assertSettles(t, sparse1{Name: "tea"}, sparse2{Name: "tea", Price: 5})
	assertSettles(t, sparse1{Name: "tea"}, sparse2{Name: "tea"})
	assertSettles(t, v1{"tea"}, sparse1{Name: "tea"})
}

func TestAFieldThatChangedItsTypeIsAMiss(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	getLoading(t, newCacheOf[int, struct{ Price string }](t, rdb, "order"), struct{ Price string }{"5"})
	entry := getLoading(t, newCacheOf[int, struct{ Price int }](t, rdb, "order"), struct{ Price int }{500})
	assert.Equal(t, 500, entry.Value.Price)
}

func TestExplicitCodecsKeepWhatTheyCanAndNeverReadEachOther(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	assertRoundTrip(t, rdb, product{Name: "caf\xe9"}, cacheguard.WithCodec(codec.Gob()))
	assertRoundTrip(t, rdb, new(math.Inf(1)), cacheguard.WithCodec(codec.Gob()))
	for _, c := range []codec.Codec{codec.JSON(), codec.Gob(), codec.Compressed(codec.JSON(), 0), codec.Compressed(codec.Gob(), 0), codec.JSON()} {
		assertHeals(t, newCache(t, rdb, cacheguard.WithCodec(c)), db, c.Name())
	}
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, newCache(t, rdb), 1, db).Source, "explicit JSON is the default's encoding")
}
