// Shop is a product catalogue over HTTP, with cacheguard between it and SQLite. catalog.go
// has everything about caching. It has no authentication, and so listens on loopback.
//
//	go run ./examples/shop
//
//	curl localhost:8080/products/7
//	curl 'localhost:8080/categories/toys?page=2'
//	curl localhost:8080/products -d '{"category": "toys", "name": "Kite", "cents": 1500}'
//	curl localhost:8080/products/7 -X PUT -d '{"category": "books", "name": "Atlas", "cents": 2400}'
//	curl localhost:8080/products/7 -X DELETE
//	curl localhost:8080/metrics
//
// By default the database is temporary and Redis runs in the process. Instances with the
// same -db and -redis are one fleet.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard/extra/cacheprom"
)

type config struct {
	dbPath         string
	redisURL       string
	callerHeader   string
	loadsPerCaller int
}

func main() {
	var cfg config
	addr := flag.String("addr", "localhost:8080", "the `address` to listen on")
	flag.StringVar(&cfg.dbPath, "db", "", "the SQLite `file`, created if missing (default: a temporary one)")
	flag.StringVar(&cfg.redisURL, "redis", "", "the `URL` of Redis, as redis://host:port (default: one in this process)")
	flag.StringVar(&cfg.callerHeader, "caller-header", "", "the `header` in which your proxy names the caller (default: go by IP address)")
	flag.IntVar(&cfg.loadsPerCaller, "loads-per-caller", 50, "the database reads that one caller may start each second, in each cache")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	listener, err := net.Listen("tcp", *addr)
	if err == nil {
		err = run(ctx, cfg, listener, slog.Default())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends. Requests then finish first, the caches make their last
// invalidations, and only then do Redis and the database close.
func run(ctx context.Context, cfg config, listener net.Listener, log *slog.Logger) error {
	defer listener.Close()
	if cfg.dbPath == "" {
		if cfg.redisURL != "" {
			return errors.New("-redis needs -db: instances that share a cache must share a database")
		}
		dir, err := os.MkdirTemp("", "shop")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		cfg.dbPath = filepath.Join(dir, "shop.db")
	}
	db, err := openDatabase(cfg.dbPath)
	if err != nil {
		return err
	}
	defer db.Close()
	return runOn(ctx, cfg, db, listener, log)
}

func runOn(ctx context.Context, cfg config, db database, listener net.Listener, log *slog.Logger) (err error) {
	created, err := db.migrate(ctx)
	if err != nil {
		return fmt.Errorf("preparing the database %s: %w", cfg.dbPath, err)
	}
	rdb, disconnect, err := connectRedis(cfg.redisURL, log)
	if err != nil {
		return err
	}
	defer disconnect()

	metrics, registry := cacheprom.New(), prometheus.NewRegistry()
	registry.MustRegister(metrics, collectors.NewGoCollector(), collectors.NewDBStatsCollector(db.DB, "shop"))
	catalog, err := newCatalog(db, rdb, metrics, cfg.loadsPerCaller, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, catalog.close()) }()
	if created {
		catalog.reset(ctx)
	}

	log.Info("serving", "url", "http://"+listener.Addr().String())
	return serve(ctx, listener, api{catalog, cfg.callerHeader, log}.routes(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})))
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: requestTimeout, WriteTimeout: 3 * requestTimeout, IdleTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), server.WriteTimeout)
	defer cancel()
	return server.Shutdown(grace)
}

// connectRedis does not wait for the server: the shop works without it, only slower.
func connectRedis(rawURL string, log *slog.Logger) (rdb *redis.Client, disconnect func(), err error) {
	if rawURL == "" {
		log.Info("using miniredis, in this process; -redis takes a real server")
		return startMiniredis()
	}
	options, err := redis.ParseURL(rawURL)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // without the URL, which may hold a password
	}
	if err != nil {
		return nil, nil, fmt.Errorf("bad -redis URL (%w); write it as redis://[user:password@]host:port[/db]", err)
	}
	rdb = redis.NewClient(options)
	return rdb, func() { _ = rdb.Close() }, nil
}

func startMiniredis() (rdb *redis.Client, stop func(), err error) {
	server, err := miniredis.Run()
	if err != nil {
		return nil, nil, fmt.Errorf("starting miniredis: %w", err)
	}
	rdb, stopped := redis.NewClient(&redis.Options{Addr: server.Addr()}), make(chan struct{})
	// Its TTLs move only when told to.
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				server.FastForward(time.Second)
			case <-stopped:
				return
			}
		}
	}()
	return rdb, func() { close(stopped); _ = rdb.Close(); server.Close() }, nil
}
