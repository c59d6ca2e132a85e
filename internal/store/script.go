package store

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua
var sources embed.FS

// A script is a Lua function named step. go-redis repeats a command whose reply was
// lost, so every step is safe to run twice.
type script struct {
	source, hash string
	batching     batching
}

// batching says which calls of a script one EVAL can run together.
type batching int

const (
	alone    batching = iota
	byKey             // any, each with a key of its own; on Cluster none, as a command has one slot
	sameKeys          // any, since all have the same keys
)

var (
	claimScript      = eachKey("entry", "claim")
	renewScript      = eachKey("entry", "renew")
	fillScript       = eachKey("entry", "fill")
	releaseScript    = eachKey("entry", "release")
	invalidateScript = eachKey("entry", "invalidate")
	tagUseScript     = eachKey("tag", "tag_use")
	tagDropScript    = eachKey("tag", "tag_drop")
	echoScript       = eachKey("echo")
	filterScript     = compose(alone, "prelude", "filter", "filter_build")
	addScript        = compose(sameKeys, "prelude", "filter", "filter_add")
)

func eachKey(files ...string) *script {
	return compose(byKey, slices.Concat([]string{"prelude"}, files, []string{"each"})...)
}

func compose(batching batching, files ...string) *script {
	var source strings.Builder
	for _, name := range files {
		text, err := sources.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // a misspelt name above
		}
		source.Write(text)
	}
	return &script{source.String(), redis.NewScript(source.String()).Hash(), batching}
}

// A call is one run of a script's step.
type call struct {
	script *script
	key    string
	more   []string // further keys, in the same slot
	args   []string
}

func (c call) route() string { return c.key }

func (c call) size() (bytes int) {
	for _, arg := range c.args {
		bytes += len(arg)
	}
	if c.script == addScript {
		bytes *= 32 // every ten bytes are a command
	}
	return bytes
}

// run is small enough to be inlined, which keeps a lone ticket on the stack.
func (c *Conn) run(ctx context.Context, calls ...call) []ticket {
	return exchange(ctx, c, callsOf, calls, true, make([]ticket, 0, len(calls)))
}

func callsOf(n *node) *lane[call] { return &n.calls }

// An eval is the calls of a batch that share a command.
type eval struct {
	script *script
	calls  []int
}

// sendCalls sends a batch as one pipeline, in as few commands as it can.
func (c *Conn) sendCalls(ctx context.Context, rdb redis.UniversalClient, calls []call, _ bool) (replies, error) {
	evals := make([]eval, 0, 4)
	for i, call := range calls {
		at := -1
		if b := call.script.batching; b == sameKeys || b == byKey && c.cluster == nil {
			at = slices.IndexFunc(evals, func(e eval) bool { return e.script == call.script })
		}
		if at < 0 {
			at, evals = len(evals), append(evals, eval{script: call.script})
		}
		evals[at].calls = append(evals[at].calls, i)
	}

	r := replies{texts: make([]string, len(calls))}
	for bySource := false; len(evals) > 0; bySource = true {
		cmds := make([]*redis.StringSliceCmd, len(evals))
		for i, e := range evals {
			cmds[i] = c.command(ctx, e, calls, bySource)
		}
		if err := process(ctx, rdb, cmds); err != nil {
			return r, err
		}
		unknown := evals[:0]
		for i, e := range evals {
			texts, err := cmds[i].Result()
			switch {
			case err == nil && len(texts) == len(e.calls)+1:
				for j, at := range e.calls {
					r.texts[at] = texts[j]
				}
				now, _ := strconv.ParseInt(texts[len(e.calls)], 10, 64)
				r.now = max(r.now, now)
			case err == nil:
				return r, fmt.Errorf("a script returned %d replies for %d calls", len(texts)-1, len(e.calls))
			case !bySource && redis.HasErrorPrefix(err, "NOSCRIPT"):
				unknown = append(unknown, e)
			default:
				// A full Redis refuses fills, and must still confirm the deletes beside them.
				r.refuse(err, e.calls...)
			}
		}
		evals = unknown
	}
	return r, nil
}

func (c *Conn) command(ctx context.Context, e eval, calls []call, bySource bool) *redis.StringSliceCmd {
	first := &calls[e.calls[0]]
	keyed := e.calls
	if e.script.batching == sameKeys {
		keyed = keyed[:1]
	}
	keys := len(keyed) + len(first.more)
	args := make([]any, 3, 5+keys+len(e.calls)*len(first.args))
	args[0], args[1], args[2] = "evalsha", e.script.hash, keys
	if bySource {
		args[0], args[1] = "eval", e.script.source
	}
	for _, i := range keyed {
		args = append(args, calls[i].key)
	}
	for _, key := range first.more {
		args = append(args, key)
	}
	args = append(args, c.base, c.id)
	for _, i := range e.calls {
		for _, arg := range calls[i].args {
			args = append(args, arg)
		}
	}
	cmd := redis.NewStringSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return cmd
}

// process sends commands in one round trip. It returns only a failure to get
// replies; what Redis refused is left on each command.
func process[Cmd redis.Cmder](ctx context.Context, rdb redis.UniversalClient, cmds []Cmd) error {
	var err error
	if len(cmds) == 1 {
		err = rdb.Process(ctx, cmds[0])
		cmds[0].SetErr(err)
	} else {
		pipe := rdb.Pipeline()
		for _, cmd := range cmds {
			_ = pipe.Process(ctx, cmd) // it only queues
		}
		_, err = pipe.Exec(ctx)
	}
	if err == nil {
		return nil
	}
	carried := false
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil && !isReply(err) {
			return err
		}
		carried = carried || cmd.Err() != nil
	}
	if carried {
		return nil
	}
	return err // from the handshake, or from a hook
}
