package main

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	kite  = `{"category": "toys", "name": "Kite", "cents": 1500}`
	atlas = `{"category": "books", "name": "Atlas", "cents": 2400}`

	productLoads = `loads_total{cache="product"}`
)

func TestPagesAndListsFollowEveryWrite(t *testing.T) {
	s := start(t, config{loadsPerCaller: 50})
	s.awaitFilter()
	const id = stocked + 1
	newest := func(category string) Product { return s.get[[]Product]("/categories/" + category)[0] }
	toy, book := newest("toys"), newest("books")
	s.do("GET "+product(id), "", http.StatusNotFound)

	assert.JSONEq(t, `{"id": 5001, "category": "toys", "name": "Kite", "cents": 1500}`, s.do("POST /products", kite, http.StatusCreated))
	assert.Equal(t, Product{id, "toys", "Kite", 1500}, s.get[Product](product(id)))
	assert.Equal(t, Product{id, "toys", "Kite", 1500}, newest("toys"))

	s.do("PUT "+product(id), atlas, http.StatusOK)
	assert.Equal(t, Product{id, "books", "Atlas", 2400}, s.get[Product](product(id)))
	assert.Equal(t, Product{id, "books", "Atlas", 2400}, newest("books"))
	assert.Equal(t, toy, newest("toys"))
	assert.Len(t, s.get[[]Product]("/categories/toys"), pageSize)

	s.do("DELETE "+product(id), "", http.StatusNoContent)
	s.do("GET "+product(id), "", http.StatusNotFound)
	assert.Equal(t, book, newest("books"))
	assert.Len(t, s.get[[]Product]("/categories/books"), pageSize)
}

func TestAListCostsTwoQueriesAndThenNone(t *testing.T) {
	s := start(t, config{loadsPerCaller: 50})
	list := s.get[[]Product]("/categories/books?page=2")
	require.Len(t, list, pageSize)
	assert.EqualValues(t, stocked-4*pageSize, list[0].ID)

	assert.Equal(t, list, s.get[[]Product]("/categories/books?page=2"))
	assert.Equal(t, list[3], s.get[Product](product(int(list[3].ID))))
	assert.InDelta(t, 1, s.metric(productLoads), 0)
	assert.InDelta(t, 1, s.metric(`load_duration_seconds_count{cache="page",outcome="ok"}`), 0)
	assert.JSONEq(t, "[]", s.do("GET /categories/hats", "", http.StatusOK))
}

func TestACrawlerHardlyReachesTheDatabase(t *testing.T) {
	s := start(t, config{loadsPerCaller: 50})
	s.awaitFilter()
	for i := range 200 {
		s.do("GET "+product(1_000_000+i), "", http.StatusNotFound)
	}
	assert.Greater(t, s.metric(`reads_total{cache="product",result="bloom_rejection"}`), 180.0)
}

func TestAGreedyCallerIsRefusedAndNobodyElse(t *testing.T) {
	s := start(t, config{loadsPerCaller: 1, callerHeader: callerHeader})
	greedy, id := s.as("greedy"), 0
	for status := 0; status != http.StatusServiceUnavailable; {
		id++
		require.Less(t, id, 100, "never refused")
		status, _ = greedy.send("GET "+product(id), "")
	}
	greedy.do("GET "+product(1), "", http.StatusOK) // a hit is free
	s.as("modest").do("GET "+product(id), "", http.StatusOK)
}

func TestAWriteReachesTheOtherInstance(t *testing.T) {
	a, b := startFleet(t, miniredis.RunT(t).Addr())
	b.awaitFilter()

	a.do("POST /products", kite, http.StatusCreated)
	assert.Equal(t, "Kite", b.get[Product](product(stocked+1)).Name)

	a.do("PUT "+product(1), atlas, http.StatusOK)
	// Within less than the local TTL, so it was the message that did it.
	assert.Eventually(t, func() bool {
		_, page := b.send("GET "+product(1), "")
		return strings.Contains(page, "Atlas")
	}, 5*time.Second, 5*time.Millisecond)
}

func TestTheShopTradesWithoutRedis(t *testing.T) {
	redis := miniredis.RunT(t)
	a, b := startFleet(t, redis.Addr())
	a.do("GET "+product(1), "", http.StatusOK)

	redis.Close()
	a.do("PUT "+product(1), atlas, http.StatusOK)
	assert.Equal(t, "Atlas", a.get[Product](product(1)).Name)
	a.await(`pending_invalidations{cache="product"}`, 1)

	require.NoError(t, redis.Restart())
	a.await(`pending_invalidations{cache="product"}`, 0)
	assert.Equal(t, "Atlas", b.get[Product](product(1)).Name)
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	s, _ := startFleet(t, miniredis.RunT(t).Addr())
	release := s.occupyDatabase()
	defer release()
	answered, stopped := make(chan string, 1), make(chan error, 1)
	go func() {
		_, page := s.send("GET "+product(7), "")
		answered <- page
	}()
	s.await(`running_loads{cache="product"}`, 1)

	go func() { stopped <- s.stop() }()
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err != nil || conn.Close() != nil
	}, patience, 5*time.Millisecond, "still listening")
	release()
	assert.Contains(t, <-answered, "Product 7")
	assert.NoError(t, <-stopped)
}

func TestBadRequestsAreToldWhy(t *testing.T) {
	s := start(t, config{loadsPerCaller: 50})
	for _, c := range []struct {
		request, body string
		status        int
		reason        string
	}{
		{"GET /products/kite", "", 400, "whole number"},
		{"GET /products/-1", "", 400, "from 1"},
		{"GET /categories/toys?page=0", "", 400, "from 1 to 1000"},
		{"GET /categories/toys?page=last", "", 400, "whole number"},
		{"POST /products", "{", 400, "EOF"},
		{"POST /products", `{"price": 1}`, 400, "price"},
		{"POST /products", `{"category": "toys"}`, 400, "name must"},
		{"POST /products", fmt.Sprintf(`{"name": %q}`, strings.Repeat("x", maxBodyBytes)), 400, "too large"},
		{"PUT /products/1", `{"category": "toys", "name": "Kite", "cents": -1}`, 400, "negative"},
		{"PUT /products/999999", kite, 404, "no such product"},
		{"DELETE /products/999999", "", 404, "no such product"},
	} {
		assert.Contains(t, s.do(c.request, c.body, c.status), c.reason)
	}
}

func TestBadFlagsAreToldWhy(t *testing.T) {
	db := filepath.Join(t.TempDir(), "shop.db")
	for reason, cfg := range map[string]config{
		"-redis needs -db":       {redisURL: "redis://127.0.0.1:1"},
		"bad -redis URL":         {dbPath: db, redisURL: "redis://:hunter2@127.0.0.1:port"},
		"preparing the database": {dbPath: filepath.Join(db, "inside", "a", "file")},
		"WithRateLimit(0, 0)":    {dbPath: db},
	} {
		err := run(t.Context(), cfg, listen(t), slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, reason)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
