package cacheguard_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestDeleteTagDropsItsKeysWithoutVisitingThem(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(idsUpTo(4)...)
	rdb := srv.Client()
	cache := newCache(t, rdb, taggedByParity)
	cached := func() (ids []int64) {
		for _, id := range idsUpTo(4) {
			if peekError(cache, id) == nil {
				ids = append(ids, id)
			}
		}
		require.NoError(t, cache.Warm(t.Context(), db.scan, db.loadMany))
		return ids
	}
	require.Empty(t, cached())
	before := rdb.Get(t.Context(), "cg:product:1").Val()

	require.NoError(t, cache.DeleteTag(t.Context(), parityTag(1), "unknown"))
	assert.Equal(t, before, rdb.Get(t.Context(), "cg:product:1").Val(), "so its cost cannot grow with their number")
	assert.Equal(t, []int64{2, 4}, cached())

	require.NoError(t, cache.DeleteTag(t.Context(), "catalogue"))
	assert.Empty(t, cached(), "any one of a key's tags is enough")

	generation := "cg:product#tag:" + parityTag(2)
	assert.Positive(t, rdb.PTTL(t.Context(), generation).Val(), "generations expire")
	require.EqualValues(t, 1, rdb.Del(t.Context(), generation).Val())
	assert.Equal(t, []int64{1, 3}, cached(), "an evicted generation counts as changed")
}

// awkwardTexts have a meaning in patterns, hash tags, messages or the cache's own keys.
var awkwardTexts = []string{"a", "*", "a*", "?", "[a]", `\`, "a:b", "a%3Ab", "a#all", "{a}", "{", "}{", " a b", "a\r\n", "商品🛒", "\xff\x00"}

func TestAnyTextIsAnOrdinaryKeyOrTag(t *testing.T) {
	t.Parallel()
	srv, texts := redistest.Start(t), append([]string{""}, awkwardTexts...)
	tags := cacheguard.WithTags(func(key string) []string { return []string{key} })
	reader := newCacheOf[string, int](t, srv.Client(), "text", tags, cacheguard.WithLocal(100, time.Hour))
	writer := newCacheOf[string, int](t, srv.Client(), "text", tags)
	loads := 0
	readAll := func() int {
		for _, text := range texts {
			n, err := reader.Get(t.Context(), text, func(_ context.Context, key string) (int, error) { loads++; return len(key), nil })
			require.NoError(t, err)
			require.Len(t, text, n)
		}
		return loads
	}
	want := readAll()
	require.Len(t, texts, want)

	for _, text := range texts {
		for _, invalidate := range []func(context.Context, ...string) error{writer.Delete, writer.DeleteTag} {
			require.NoError(t, invalidate(t.Context(), text))
			want++
			eventually(t, fmt.Sprintf("%q alone is loaded again", text), func() bool { return readAll() == want })
		}
	}
	require.NoError(t, writer.Clear(t.Context()))
	eventually(t, "all are loaded again", func() bool { return readAll() == want+len(texts) })
}

func TestClearTouchesNothingElseWhateverTheNameAndPrefix(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	rdb := srv.Client()
	foreign := []string{"a:1", "cg:a", "cg:ab:1"}
	for _, key := range foreign {
		require.NoError(t, rdb.Set(t.Context(), key, "the user's own", 0).Err())
	}
	var caches []*productCache
	var labels []string
	for _, text := range awkwardTexts {
		if !srv.IsReal() && strings.ToValidUTF8(text, "") != text {
			continue // miniredis turns a pattern into a regular expression, which must be UTF-8
		}
		caches = append(caches, newCacheOf[int64, product](t, rdb, text), newCacheOf[int64, product](t, rdb, "p", cacheguard.WithPrefix(text)))
		labels = append(labels, "name "+text, "prefix "+text)
	}
	for _, cache := range caches {
		require.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source)
	}

	for i, cache := range caches {
		require.NoError(t, cache.Clear(t.Context()), "%q", labels[i])
		assert.Len(t, srv.Keys(), len(foreign)+len(caches)-1, "%q", labels[i])
		assert.Equal(t, cacheguard.FromLoader, mustGet(t, cache, 1, db).Source, "%q", labels[i])
	}
	assert.Subset(t, srv.Keys(), foreign)
}

func TestClearReachesEveryKeyOfEveryMaster(t *testing.T) {
	t.Parallel()
	srv, n := redistest.Start(t), 20
	if srv.IsReal() {
		n = 4000 // more than a page of SCAN on each master
	}
	db, cache := newDatabase(idsUpTo(n)...), newCache(t, srv.Client())
	require.NoError(t, cache.Warm(t.Context(), db.scan, db.loadMany))
	require.Len(t, srv.Keys(), n)

	require.NoError(t, cache.Clear(t.Context()))

	assert.Empty(t, srv.Keys())
}
