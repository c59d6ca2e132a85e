package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard/internal/faultnet"
)

const (
	instances = 4           // of the app, each with its own cache and connections to Redis
	patience  = time.Second // a request that takes longer has failed
)

// shop is what every replay shares.
type shop struct {
	db    *database
	redis *server
	out   screen
}

// replay plays an act behind one side's caches, on new instances and with no
// keys from the replay before.
func (s shop) replay(ctx context.Context, act act, side side) (_ result, err error) {
	defer func() { err = errors.Join(err, s.redis.removeKeys(ctx)) }()

	// The outage happens in here, so the server and its other clients never see it.
	network := &faultnet.Network{Dialer: s.redis.dial}
	meter := &meter{length: act.length}
	var fleet [instances]cache
	for i := range fleet {
		rdb := s.redis.client(network)
		defer rdb.Close()
		cache, err := side.open(rdb, s.redis.prefix, act, meter.watchScan(s.db.ProductIDs))
		if err != nil {
			return result{}, err
		}
		defer cache.Close()
		fleet[i] = cache
	}
	if err := fleet[0].Stock(ctx, s.db.catalogue); err != nil {
		return result{}, fmt.Errorf("caching the catalogue for %s: %w", side.name, err)
	}

	if act.outage != (outage{}) {
		defer time.AfterFunc(act.outage.from, network.Down).Stop()
		defer time.AfterFunc(act.outage.to, network.Restore).Stop()
	}
	meter.begin()
	defer s.out.progress(side, meter)()
	s.sendTraffic(ctx, act, fleet[:], meter)
	return meter.result(), context.Cause(ctx)
}

// sendTraffic keeps to a timetable, as shoppers do: a slow shop gets no fewer
// of them. The seed is fixed, so both sides get the same requests.
func (s shop) sendTraffic(ctx context.Context, act act, fleet []cache, meter *meter) {
	random := rand.New(rand.NewPCG(1, 2))
	load := meter.watchLoader(s.db.Product)
	gap := time.Second / time.Duration(act.rate)

	var requests sync.WaitGroup
	for at := time.Duration(0); at < act.length && ctx.Err() == nil; at += gap {
		id, cache := act.visit(at, random), fleet[random.IntN(len(fleet))]
		due := meter.start.Add(at)
		time.Sleep(time.Until(due))
		requests.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, due.Add(patience))
			defer cancel()
			product, err := cache.Get(ctx, id, load)
			meter.answered(time.Since(due), s.isRight(id, product, err))
		})
	}
	requests.Wait()
}

// isRight checks an answer against the catalogue, so that a wrong one cannot pass for a fast one.
func (s shop) isRight(id int64, got Product, err error) bool {
	want, exists := s.db.catalogue[id]
	if !exists {
		return errors.Is(err, sql.ErrNoRows)
	}
	return err == nil && got == want
}
