package main

import (
	"context"
	"encoding/json/v2"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	callerHeader = "X-Caller"
	stocked      = 5000 // by schema.sql
	patience     = 20 * time.Second
)

// A shop is one running instance, as a caller sees it.
type shop struct {
	t      *testing.T
	addr   string
	caller string
	client *http.Client
	db     database     // its own pool, for a test to occupy; zero from start
	stop   func() error // shuts it down, and returns how that went
}

// start runs a shop as main does.
func start(t *testing.T, cfg config) shop {
	t.Helper()
	return launch(t, func(ctx context.Context, listener net.Listener, log *slog.Logger) error {
		return run(ctx, cfg, listener, log)
	})
}

// startFleet runs two instances on one database and one Redis.
func startFleet(t *testing.T, redisAddr string) (a, b shop) {
	t.Helper()
	cfg := config{filepath.Join(t.TempDir(), "shop.db"), "redis://" + redisAddr, callerHeader, 50}
	instance := func() shop {
		db, err := openDatabase(cfg.dbPath)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		s := launch(t, func(ctx context.Context, listener net.Listener, log *slog.Logger) error {
			defer listener.Close()
			return runOn(ctx, cfg, db, listener, log)
		})
		s.db = db
		return s
	}
	return instance(), instance()
}

func launch(t *testing.T, run func(context.Context, net.Listener, *slog.Logger) error) shop {
	t.Helper()
	listener := listen(t)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, listener, slog.New(slog.NewTextHandler(t.Output(), nil))) }()

	s := shop{t: t, addr: listener.Addr().String(), client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}, Timeout: patience}}
	s.stop = sync.OnceValue(func() error {
		s.client.CloseIdleConnections()
		cancel()
		return <-ended
	})
	t.Cleanup(func() { require.NoError(t, s.stop()) })
	s.do("GET /metrics", "", http.StatusOK)
	return s
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func (s shop) as(caller string) shop {
	s.caller = caller
	return s
}

// send makes a request such as "GET /products/1". If there is no answer, status is zero.
func (s shop) send(request, body string) (status int, answer string) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.addr+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	req.Header.Set(callerHeader, s.caller)
	resp, err := s.client.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err.Error()
	}
	return resp.StatusCode, string(text)
}

func (s shop) do(request, body string, want int) string {
	s.t.Helper()
	status, answer := s.send(request, body)
	require.Equal(s.t, want, status, "%s: %s", request, answer)
	return answer
}

func (s shop) get[T any](path string) (v T) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal([]byte(s.do("GET "+path, "", http.StatusOK)), &v))
	return v
}

// metric returns the value of a series, or -1.
func (s shop) metric(series string) float64 {
	_, page := s.send("GET /metrics", "")
	if line := regexp.MustCompile(`(?m)^cacheguard_` + regexp.QuoteMeta(series) + ` (.+)$`).FindStringSubmatch(page); line != nil {
		if value, err := strconv.ParseFloat(line[1], 64); err == nil {
			return value
		}
	}
	return -1
}

func (s shop) await(series string, want float64) {
	s.t.Helper()
	require.Eventually(s.t, func() bool { return s.metric(series) == want }, patience, 10*time.Millisecond, "%s is not %v", series, want)
}

func (s shop) awaitFilter() {
	s.t.Helper()
	s.do("GET /products/1", "", http.StatusOK)
	s.await(`bloom_state{cache="product",state="ready"}`, 1)
}

// occupyDatabase takes every connection of the instance, as slow queries would.
func (s shop) occupyDatabase() (release func()) {
	s.t.Helper()
	var taken []io.Closer
	release = func() {
		for _, conn := range taken {
			_ = conn.Close()
		}
	}
	for range poolSize {
		conn, err := s.db.Conn(s.t.Context())
		require.NoError(s.t, err)
		taken = append(taken, conn)
	}
	return release
}

func product(id int) string { return "/products/" + strconv.Itoa(id) }
