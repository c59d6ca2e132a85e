package store

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	keysPerAdd  = 64
	maxAddTries = 4
)

// An addition sets the bits of keys. Only the filter knows its geometry, so a writer
// sends the bits for the geometries that it saw last, and again if they were wrong.
type addition struct {
	filter *Filter
	keys   []string
	hold   time.Duration
	shapes string
	calls  []call
}

func (f *Filter) add(keys []string, hold time.Duration) addition {
	a := addition{filter: f, keys: keys, hold: hold}
	if shapes := f.shapes.Load(); shapes != nil {
		a.shapes = *shapes
	}
	live, journal, _ := strings.Cut(a.shapes, " ")
	for chunk := range slices.Chunk(keys, keysPerAdd) {
		args := []string{millis(hold), a.shapes, offsets(live, chunk), offsets(journal, chunk)}
		a.calls = append(a.calls, call{script: addScript, key: f.keys[0], more: f.keys[1:], args: args})
	}
	return a
}

// offsets returns where the bits of keys lie in a filter of the given geometry, if any.
func offsets(shape string, keys []string) string {
	if shape == "" {
		return ""
	}
	geometry := (&header{rest: shape}).geometry()
	var text []byte
	for _, key := range keys {
		for _, position := range geometry.Positions(key) {
			text = fmt.Appendf(text, "%010d", position+headerSize*8)
		}
	}
	return string(text)
}

func (a addition) finish(ctx context.Context, tickets []ticket) error {
	for range maxAddTries {
		missed := false
		for _, t := range tickets {
			shapes, _, err := t.wait(ctx)
			if err != nil {
				return err
			}
			missed = missed || shapes != a.shapes && shapes != ""
			if known := a.filter.shapes.Load(); known == nil || *known != shapes {
				a.filter.shapes.Store(new(shapes))
			}
		}
		if !missed {
			return nil
		}
		a = a.filter.add(a.keys, a.hold)
		tickets = a.filter.conn.run(ctx, a.calls...)
	}
	return a.filter.drop(ctx, a.hold)
}
