package cacheguard_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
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

// These tests pin what is in Redis. Other releases read and write the same keys, so a
// change that fails them needs a new format version, not new literals.

const storedBody = `v|3600000|j7ab8063b|691b555f|{"ID":1,"Version":1,"Name":"product 1","Tags":["new"]}`

const storedGob = "c2d837d90|3d75c2cb|:\x7f\x03\x01\x01\aproduct\x01\xff\x80\x00\x01\x04\x01\x02ID\x01\x04\x00\x01\aVersion\x01\x04\x00" +
	"\x01\x04Name\x01\f\x00\x01\x04Tags\x01\xff\x82\x00\x00\x00\x16\xff\x81\x02\x01\x01\b[]string\x01\xff\x82\x00\x01\f\x00\x00" +
	"\x18\xff\x80\x01\x02\x01\x02\x01\tproduct 1\x01\x01\x03new\x00"

func storedLease(token string, deadline int64) string {
	return fmt.Sprintf("cg1||0|0|0|%s|%d||", token, deadline)
}

// assertStored compares a key with a literal in which <time> is a moment about ahead from
// now, in milliseconds, and <token> is random text.
func assertStored(t *testing.T, rdb redis.UniversalClient, key, want string, ahead time.Duration) {
	t.Helper()
	pattern := strings.NewReplacer("<time>", `(\d{13})`, "<token>", `[\w.]+`).Replace(regexp.QuoteMeta(want))
	got := rdb.Get(t.Context(), key).Val()
	match := regexp.MustCompile("^" + pattern + "$").FindStringSubmatch(got)
	if assert.NotNil(t, match, "%s\nwant %s\n got %q", key, want, got) {
		for _, text := range match[1:] {
			ms, _ := strconv.ParseInt(text, 10, 64)
			assert.WithinDuration(t, time.Now().Add(ahead), time.UnixMilli(ms), 10*time.Second, key)
		}
	}
}

func TestStoredEntriesKeepTheirFormat(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	for name, c := range map[string]struct {
		opt  cacheguard.Option
		id   int64
		want string
	}{
		"value":      {cacheguard.WithMutex(), 1, "cg1||<time>|0|0||0||" + storedBody},
		"null":       {cacheguard.WithNullTTL(time.Hour), 2, "cg1||<time>|0|0||0||n|3600000||0|"},
		"stale":      {cacheguard.WithStaleIfError(time.Minute), 1, "cg1||<time>|60000|0||0||" + storedBody},
		"forever":    {cacheguard.WithLogicalExpire(cacheguard.Forever), 1, "cg1||<time>|-1|0||0||" + storedBody},
		"compressed": {cacheguard.WithCodec(codec.Compressed(codec.JSON(), 1024)), 1, `cg1||<time>|0|0||0||v|3600000|cb05ac316|551cf069|={"ID":1,"Version":1,"Name":"product 1","Tags":["new"]}`},
	} {
		_, _ = newCacheOf[int64, product](t, rdb, name, c.opt, cacheguard.WithTTL(time.Hour), cacheguard.WithJitter(0)).Get(t.Context(), c.id, db.load)
		assertStored(t, rdb, fmt.Sprint("cg:", name, ":", c.id), c.want, time.Hour)
	}
	assert.LessOrEqual(t, strings.Index(rdb.Get(t.Context(), "cg:value:1").Val(), "{"), 64, "bytes of header")
}

func TestStoredLeasesKeepTheirFormat(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	gate := db.hold(t)
	startGet(t.Context(), newCache(t, rdb), 1, db)
	gate.holds(t, 1)
	assertStored(t, rdb, "cg:product:1", "cg1||0|0|0|<token>|<time>||", 0)
	assert.InDelta(t, 2.5, rdb.PTTL(t.Context(), "cg:product:1").Val().Seconds(), 2.5, "a lease ends by itself")

	wakes := rdb.Subscribe(t.Context(), "cg:product#wake")
	t.Cleanup(func() { _ = wakes.Close() })
	_, err := wakes.Receive(t.Context())
	require.NoError(t, err)
	startGet(t.Context(), newCache(t, rdb), 1, db)
	untilAwaited(t, rdb, "cg:product:1")
	assertStored(t, rdb, "cg:product:1", "cg1||0|0|0|<token>|<time>|w|", 0)

	gate.open()
	message, err := start(func() (*redis.Message, error) { return wakes.ReceiveMessage(t.Context()) }).wait(t)
	require.NoError(t, err)
	assert.Regexp(t, `^\w+ cg:product:1$`, message.Payload)
}

func TestStoredTagsAndMarksKeepTheirFormat(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	cache := newCache(t, rdb, cacheguard.WithTTL(time.Hour), cacheguard.WithJitter(0), cacheguard.WithReplicaLag(time.Minute),
		cacheguard.WithTags(func(int64) []string { return []string{"shop:7"} }))
	mustGet(t, cache, 1, db)
	assertStored(t, rdb, "cg:product#tag:shop:7", "<token>|0", 0)
	assertStored(t, rdb, "cg:product:1", "cg1|<token>|<time>|0|0||0||"+storedBody, time.Hour)

	require.NoError(t, cache.Delete(t.Context(), 1))
	assertStored(t, rdb, "cg:product:1", "cg1|<token>|0|0|<time>||0||", time.Minute)
	require.NoError(t, cache.Write(t.Context(), []int64{2}, func(context.Context) error {
		assertStored(t, rdb, "cg:product:2", "cg1||0|0|0,<time>||0||", time.Minute)
		return nil
	}))
	require.NoError(t, cache.DeleteTag(t.Context(), "shop:7"))
	assertStored(t, rdb, "cg:product#tag:shop:7", "|<time>", time.Minute)
	require.NoError(t, cache.Clear(t.Context()))
	assertStored(t, rdb, "cg:product#all", "|<time>", time.Minute)
}

func TestLiteralEntriesStillOpen(t *testing.T) {
	t.Parallel()
	rdb := redistest.Start(t).Client()
	require.NoError(t, rdb.Set(t.Context(), "cg:product#tag:tea", "GENERATION.1|0", time.Hour).Err())
	tagged := cacheguard.WithTags(func(int64) []string { return []string{"tea"} })
	for _, c := range []struct {
		text string
		opt  cacheguard.Option
		err  error
	}{
		{"cg1||4102444800000|0|0||0||" + storedBody, cacheguard.WithMutex(), nil},
		{"cg1||4102444800000|0|0||0||n|60000||0|", cacheguard.WithMutex(), cacheguard.ErrNotFound},
		{"cg1||1700000000000|-1|0||0||" + storedBody, cacheguard.WithLogicalExpire(cacheguard.Forever), nil},
		{"cg1||1700000000000|-1|0||0||" + storedBody, cacheguard.WithMutex(), cacheguard.ErrNotCached},
		{"cg1|pumempsi|4102444800000|0|0||0||" + storedBody, tagged, nil},
		{"cg1|other|4102444800000|0|0||0||" + storedBody, tagged, cacheguard.ErrNotCached},
		// By a version of the type that has one field more.
		{`cg1||4102444800000|0|0||0||v|60000|j12345678|7a150023|{"ID":1,"Version":1,"Name":"product 1","Tags":["new"],"Price":5}`, cacheguard.WithMutex(), nil},
		{"cg1||4102444800000|0|0||0||v|60000|" + storedGob, cacheguard.WithCodec(codec.Gob()), nil},
	} {
		require.NoError(t, rdb.Set(t.Context(), "cg:product:1", c.text, time.Hour).Err())
		got, err := newCache(t, rdb, c.opt).Peek(t.Context(), 1)
		if assert.ErrorIs(t, err, c.err, "%q", c.text) && err == nil {
			assert.Equal(t, row(1, 1), got, "%q", c.text)
		}
	}
}

func storeUnder[K comparable](t *testing.T, rdb redis.UniversalClient, name string, key K, opts ...cacheguard.Option) {
	t.Helper()
	_, err := newCacheOf[K, int](t, rdb, name, opts...).Get(t.Context(), key, func(context.Context, K) (int, error) { return 1, nil })
	require.NoError(t, err)
}

func TestRedisKeysKeepTheirSpelling(t *testing.T) {
	t.Parallel()
	type page struct {
		Shop   string
		Number uint
		Draft  bool
	}
	server := redistest.Start(t)
	rdb := server.Client()
	storeUnder(t, rdb, "int", -42)
	storeUnder(t, rdb, "string", `a:b\ {é}*`)
	storeUnder(t, rdb, "uuid", uuid.MustParse("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"))
	storeUnder(t, rdb, "struct", page{"a:b", 2, true})
	storeUnder(t, rdb, "a:b#{%}", 1)
	storeUnder(t, rdb, "prefixed", 1, cacheguard.WithPrefix("shop:"))
	assert.ElementsMatch(t, []string{
		"cg:int:-42", `cg:string:a:b\ {é}*`, "cg:uuid:f81d4fae-7dec-11d0-a765-00a0c91e6bf6", `cg:struct:a\:b:2:true`,
		"cg:a%3Ab%23%7B%25%7D:1", "shop:prefixed:1",
	}, server.Keys())
}
