// Flashsale replays a shop's bad launch day against a SQL database, once behind
// plain cache-aside and once behind cacheguard, and charts what reached the
// database.
//
//	go run ./examples/flashsale
//	go run ./examples/flashsale -redis redis://localhost:6379
//
// acts.go has the four things that go wrong and the options that answer them,
// caches.go the two contenders, and replay.go the rules that both play by.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

// actLength keeps eight replays, and the stragglers of each, within 30 s.
const actLength = 2400 * time.Millisecond

func main() {
	redisURL := flag.String("redis", "", "`URL` of a Redis server, such as redis://localhost:6379 (default: miniredis, in this process)")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "flashsale: takes no arguments; name a server with -redis URL")
		os.Exit(2)
	}

	// In the last act go-redis would log every failed dial.
	logging.Disable()
	// SQLite computes in this process. With threads of its own it competes with
	// the app as a database server would, instead of stalling Go's scheduler.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + poolSize)
	// Neither Ctrl-C nor `| head` may end the process before its keys are removed.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	_, err := run(ctx, *redisURL, acts(actLength), newScreen(os.Stdout))
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("stopped early: %w", err)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "flashsale:", err)
		os.Exit(1)
	}
}

// An outcome is one act, replayed behind each cache.
type outcome struct {
	act            act
	plain, guarded result
}

// run plays the acts and leaves nothing behind, however it ends.
func run(ctx context.Context, redisURL string, acts []act, out screen) (outcomes []outcome, err error) {
	server, err := connect(ctx, redisURL)
	if err != nil {
		return nil, err
	}
	defer server.Close()

	db, err := openDatabase(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	out.intro(server)
	shop := shop{db, server, out}
	for i, act := range acts {
		out.heading(i+1, act)
		o := outcome{act: act}
		if o.plain, err = shop.replay(ctx, act, plainSide); err != nil {
			return nil, err
		}
		if o.guarded, err = shop.replay(ctx, act, guardedSide); err != nil {
			return nil, err
		}
		out.charts(o)
		outcomes = append(outcomes, o)
	}
	out.table(outcomes, server)
	return outcomes, nil
}
