// Package metrics is what the exporters have in common: which metric each field of Stats
// becomes, the set of caches to read, and how a load ended.
package metrics

import "github.com/cacheguard/cacheguard"

// Kind says how a metric's values move and combine.
type Kind int

// The kinds of metric.
const (
	Counter Kind = iota // only rises
	Level               // a present amount, which adds up over instances
	State               // a present condition, which does not
)

// Names are what each system calls something.
type Names struct{ Prometheus, OTel string }

// A Metric is one family of series for each cache.
type Metric struct {
	Names
	Kind Kind
	Unit string // an OpenTelemetry annotation
	Help string
	// Label tells the Series apart. It is zero if there is only one.
	Label  Names
	Series []Series
}

// A Series is one number out of Stats.
type Series struct {
	Label string
	Value int64
}

// Of returns every metric, with its values in s. Only the values depend on s.
func Of(s cacheguard.Stats) []Metric {
	return []Metric{
		{
			Names{"reads_total", "reads"}, Counter, "{read}", "Keys read, by what answered them.",
			Names{"result", "read.result"},
			[]Series{
				{"local_hit", int64(s.LocalHits)},
				{"redis_hit", int64(s.RedisHits)},
				{"bloom_rejection", int64(s.BloomRejections)},
				{"miss", int64(s.Misses)},
			},
		},
		one(Counter, s.Absent, "absent_reads_total", "read.absent", "{read}", "Reads of rows that do not exist, whichever tier said so."),
		one(Counter, s.InvalidKeys, "invalid_reads_total", "read.invalid", "{read}", "Reads refused for an invalid key."),
		one(Counter, s.Shared, "shared_reads_total", "read.shared", "{read}", "Misses that waited for a load which another caller or instance had started."),
		one(Counter, s.Stale, "stale_reads_total", "read.stale", "{read}", "Reads answered with an expired value."),
		one(Counter, s.Fallbacks, "fallback_reads_total", "read.fallback", "{read}", "Reads answered by the fallback."),

		one(Counter, s.Loads, "loads_total", "loads", "{load}", "Calls of a loader, including those in the background."),
		one(Counter, s.LoadErrors, "load_errors_total", "load.errors", "{load}", "Loads that failed, panicked or timed out."),
		one(Counter, s.Refused, "refused_loads_total", "load.refused", "{load}", "Loads refused by a limit or a breaker."),
		one(Counter, s.Refreshes, "refreshes_total", "refreshes", "{key}", "Keys reloaded by logical expiry or refresh-ahead."),
		one(Counter, s.Unstorable, "unstorable_values_total", "value.unstorable", "{value}", "Values that were too large, or that the codec would alter."),

		one(Counter, s.Invalidations, "invalidations_total", "invalidations", "{call}", "Calls of Delete, Write, Set, DeleteTag and Clear."),
		one(Counter, s.RedisErrors, "redis_errors_total", "redis.errors", "{error}", "Round trips to Redis that failed or were refused."),
		one(Counter, s.BloomErrors, "bloom_errors_total", "bloom.errors", "{row}", "Rows that the Bloom filter was caught hiding."),

		one(Level, s.Loading, "running_loads", "load.active", "{load}", "Loaders that are running."),
		one(Level, s.Queued, "queued_loads", "load.queued", "{load}", "Loads that wait for a slot."),
		one(Level, s.Waiting, "waiting_calls", "call.waiting", "{call}", "Calls that wait for a load."),
		one(Level, s.WaitingKeys, "waiting_keys", "key.waiting", "{key}", "Keys that are being loaded or waited for."),
		one(Level, s.PendingInvalidations, "pending_invalidations", "invalidation.pending", "{key}", "Keys and tags whose invalidation Redis has not confirmed."),
		one(Level, s.LocalEntries, "local_entries", "local.entry.count", "{entry}", "Entries in the local tier."),

		one(State, s.RedisNodesDown, "redis_nodes_down", "redis.node.down", "{node}", "Redis servers whose breaker is open."),
		one(State, bit(s.LoadBreakerOpen), "load_breaker_open", "load.breaker.open", "{status}", "1 while the load breaker refuses loads or tests the source."),
		one(State, bit(s.LocalCutOff), "local_cut_off", "local.cut_off", "{status}", "1 while the local tier does not hear other instances' writes."),
		{
			Names{"bloom_state", "bloom.status"}, State, "{status}", "1 for the state that the Bloom filter is in.",
			Names{"state", "bloom.state"},
			[]Series{is(s.Bloom, cacheguard.BloomOff), is(s.Bloom, cacheguard.BloomMissing), is(s.Bloom, cacheguard.BloomReady)},
		},
	}
}

func one[N int | int64 | uint64](kind Kind, value N, prometheus, otel, unit, help string) Metric {
	return Metric{Names: Names{prometheus, otel}, Kind: kind, Unit: unit, Help: help, Series: []Series{{Value: int64(value)}}}
}

func is(actual, state cacheguard.BloomState) Series {
	return Series{state.String(), bit(actual == state)}
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
