package cacheguard_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

// tourFeatures uses everything that sends Redis a command. A cache hides most failures
// from its callers, so it also requires that none was counted or logged.
func tourFeatures(t *testing.T, connect func() redis.UniversalClient) {
	t.Helper()
	var log logs
	ctx, db := t.Context(), newDatabase(idsUpTo(10)...)
	duringScan := func() {}
	scan := func(ctx context.Context, add func(int64) error) error {
		err := db.scan(ctx, add)
		duringScan()
		return err
	}
	plain := newCache(t, connect(), log.option(), oneShelf())
	full := newCache(t, connect(), log.option(), oneShelf(), cacheguard.WithLocal(100, time.Hour),
		cacheguard.WithBloom(100, 0.001, scan), cacheguard.WithStaleIfError(time.Hour))
	follows := func(what string, want product) {
		t.Helper()
		require.Equal(t, want, mustGet(t, plain, want.ID, db).Value, what)
		eventually(t, "the local tier follows "+what, func() bool {
			entry := mustGet(t, full, want.ID, db)
			return entry.Source == cacheguard.FromLocal && entry.Value.Version == want.Version
		})
	}

	duringScan = sync.OnceFunc(func() { assert.NoError(t, plain.Delete(ctx, db.write(11).ID)) })
	require.NoError(t, full.RebuildBloom(ctx))
	follows("an insert during the scan", row(11, 1))
	require.NoError(t, plain.Delete(ctx, db.write(12).ID))
	follows("an insert", row(12, 1))
	eventually(t, "the filter rejects a key", func() bool {
		_, err := full.Get(ctx, 1000, db.load)
		return errors.Is(err, cacheguard.ErrNotFound) && full.Stats().BloomRejections > 0
	})
	copier := newCache(t, connect(), log.option(), oneShelf(), cacheguard.WithBloom(100, 0.001, db.scan))
	mustGet(t, copier, 12, db)
	eventually(t, "the filter is copied", func() bool { return copier.Stats().Bloom == cacheguard.BloomReady })

	gate := db.hold(t)
	loading := startGet(ctx, plain, 2, db)
	gate.holds(t, 1)
	waiting := startGet(ctx, copier, 2, db)
	eventually(t, "the other instance waits", func() bool { return copier.Stats().Waiting == 1 })
	gate.open()
	for _, call := range []*pending[product]{loading, waiting} {
		_, err := call.wait(t)
		require.NoError(t, err)
	}
	require.Equal(t, 1, db.loadsOf(2))

	db.failWith(errFlakySource)
	_, err := plain.Get(ctx, 3, db.load)
	require.ErrorIs(t, err, errFlakySource)
	db.failWith(nil)
	require.NoError(t, plain.Warm(ctx, db.scan, db.loadMany))
	before := db.counts().calls
	found, err := plain.GetMany(ctx, idsUpTo(12), db.loadMany)
	require.NoError(t, err)
	require.Len(t, found, 12)
	require.Equal(t, before, db.counts().calls, "every row was warm")

	follows("a load", row(1, 1))
	for _, name := range []string{"Delete", "Set", "DeleteTag", "Clear", "Write"} {
		p := db.write(1)
		require.NoError(t, productWrites[name](ctx, plain, p), name)
		follows(name, p)
	}

	for _, cache := range []*productCache{plain, full, copier} {
		assert.Zero(t, cache.Stats().RedisErrors)
		eventually(t, "the heartbeat is heard", func() bool { return !cache.Stats().LocalCutOff })
		assert.NoError(t, cache.Close())
	}
	for _, warning := range log.linesWith("level=WARN") {
		assert.Contains(t, warning, "i/o timeout", "only a heartbeat that a busy machine held up is excused")
	}
}

func TestEveryFeatureWorksOverTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartReal(t, redistest.TLS())
	tourFeatures(t, func() redis.UniversalClient { return server.Client() })
}

func TestEveryFeatureWorksInAnotherDatabase(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	if server.IsCluster() {
		t.Skip("Cluster has only database 0")
	}
	db := newDatabase(1)
	namesake := newCache(t, server.Client())
	awaitCached(t, namesake, 1, db)
	before := server.Keys()

	tourFeatures(t, func() redis.UniversalClient { return server.Client(redistest.DB(3)) })
	assert.Equal(t, before, server.Keys(), "database 0 was touched")
	assert.Equal(t, cacheguard.FromRedis, mustGet(t, namesake, 1, db).Source)
}

// documentedUser creates the manual's ACL user, with further rules, and returns its server.
func documentedUser(t *testing.T, more ...string) *redistest.Server {
	t.Helper()
	server := redistest.Start(t)
	if !server.IsReal() {
		t.Skip("miniredis has no ACL")
	}
	manual, err := os.ReadFile("docs/operations.md")
	require.NoError(t, err)
	rule := regexp.MustCompile(`(?m)^ACL SETUSER app on >secret .*`).Find(manual)
	require.NotNil(t, rule, "docs/operations.md has no ACL rule")
	var command []any
	for _, word := range append(strings.Fields(string(rule)), more...) {
		command = append(command, word)
	}
	administer(t, server, command...)()
	server.Each(func(master *redis.Client) { require.NoError(t, master.ACLLogReset(t.Context()).Err()) })
	return server
}

func TestDocumentedACLUserCanUseEveryFeature(t *testing.T) {
	t.Parallel()
	server := documentedUser(t)
	connect := func() redis.UniversalClient { return server.Client(redistest.User("app", "secret")) }
	tourFeatures(t, connect)

	// A script or go-redis may swallow a refusal, but the server records each one.
	server.Each(func(master *redis.Client) {
		refusals, err := master.Do(t.Context(), "acl", "log", 100).Slice()
		require.NoError(t, err)
		for _, refusal := range refusals {
			fields, _ := refusal.([]any)
			// go-redis introduces itself with CLIENT commands that it can do without.
			assert.Regexp(t, `^client\b`, fields[slices.Index(fields, any("object"))+1])
		}
	})
	assert.ErrorContains(t, connect().Get(t.Context(), "session:1").Err(), "NOPERM", "the rule should reach only the cache's keys")
}

func TestRefusedUserIsLoggedOnceWithTheCause(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		password string
		rules    []string
		advice   string
		cause    string
	}{
		"wrong password":              {password: "wrong", advice: "password", cause: "WRONGPASS"},
		"no scripts":                  {password: "secret", rules: []string{"-eval", "-evalsha"}, advice: "ACL rule", cause: "eval"},
		"no command inside a script":  {password: "secret", rules: []string{"-set"}, advice: "ACL rule", cause: "(?i)script|'set'"},
		"no keys":                     {password: "secret", rules: []string{"resetkeys"}, advice: "ACL rule", cause: "NOPERM"},
		"no channels, as is the norm": {password: "secret", rules: []string{"resetchannels"}, advice: "ACL rule", cause: "PUBLISH"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log logs
			server, db := documentedUser(t, test.rules...), newDatabase(idsUpTo(20)...)
			cache := newCache(t, server.Client(redistest.User("app", test.password)), log.option())
			for _, id := range idsUpTo(20) {
				require.Equal(t, row(id, 1), mustGet(t, cache, id, db).Value)
				if strings.Contains(test.cause, "PUBLISH") {
					require.NoError(t, cache.Delete(t.Context(), id))
				}
			}
			require.Len(t, log.linesWith(""), 1)
			assert.Contains(t, log.String(), test.advice)
			assert.Regexp(t, test.cause, log.String())
		})
	}
}

// commandWitness is a go-redis hook that remembers the arguments of what it sees.
type commandWitness struct{ logs }

func (*commandWitness) DialHook(next redis.DialHook) redis.DialHook { return next }

func (w *commandWitness) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		w.see(cmd)
		return next(ctx, cmd)
	}
}

func (w *commandWitness) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		w.see(cmds...)
		return next(ctx, cmds)
	}
}

func (w *commandWitness) see(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		_, _ = w.Write([]byte(cmd.String() + "\n"))
	}
}

func TestHooksSeeTheCachesCommands(t *testing.T) {
	t.Parallel()
	var early, late commandWitness
	rdb, db := redistest.Start(t).Client(), newDatabase(1, 2)
	rdb.AddHook(&early)
	cache := newCache(t, rdb)
	sees := func(what string, call func()) {
		before := early.count("cg:product:1")
		call()
		assert.Greater(t, early.count("cg:product:1"), before, what)
	}
	sees("a miss", func() { awaitCached(t, cache, 1, db) })
	sees("a hit", func() { mustGet(t, cache, 1, db) })
	sees("a batch", func() { _, _ = cache.GetMany(t.Context(), []int64{1, 2}, db.loadMany) })
	sees("a Delete", func() { require.NoError(t, cache.Delete(t.Context(), 1)) })

	// Tracing is often set up after the caches are. go-redis wants no command running meanwhile.
	idle := redistest.Start(t).Client()
	cache = newCache(t, idle)
	awaitCached(t, cache, 1, db)
	idle.AddHook(&late)
	eventually(t, "a later hook sees a hit", func() bool {
		mustGet(t, cache, 1, db)
		return late.count("cg:product:1") > 0
	})
}

func TestClientSideCachingDoesNotHideADelete(t *testing.T) {
	t.Parallel()
	server, db := redistest.StartReal(t), newDatabase(1)
	rdb := server.Client(func(o *redis.UniversalOptions) {
		o.Protocol = 3
		// Invalidations reach go-redis's cache too late to matter.
		o.ClientSideCacheConfig, o.ClientSideCacheInvalidationBatchWindow = &redis.ClientSideCacheConfig{MaxEntries: 100}, time.Minute
	})
	cache, other := newCache(t, rdb), newCache(t, server.Client())
	awaitCached(t, other, 1, db)
	require.Equal(t, cacheguard.FromRedis, mustGet(t, cache, 1, db).Source)
	own := func() []any { return rdb.MGet(t.Context(), "cg:product:1").Val() }
	old := own()

	require.NoError(t, other.Delete(t.Context(), db.write(1).ID))
	require.Equal(t, old, own(), "go-redis was meant to serve the old entry")
	assert.Equal(t, row(1, 2), mustGet(t, cache, 1, db).Value)
	assert.Equal(t, row(1, 2), awaitCached(t, cache, 1, db))
}
