package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/cacheguard/cacheguard/internal/task"
)

// ErrBuilding means that another instance is building the filter, or just has.
var ErrBuilding = errors.New("another instance is building the Bloom filter")

// Build is the fleet's one build of a filter. While it lasts, every write notes its
// bits in a journal, which Commit replays: a row that the scan misses is in there.
type Build struct {
	filter     *Filter
	geometry   Geometry
	generation string
	began      int64
	renewal    task.Repeater
}

// Build starts a build that replaces the given generation, and returns when its scan
// can begin. The caller must End it.
func (f *Filter) Build(ctx context.Context, geometry Geometry, replaces string) (*Build, error) {
	b := &Build{filter: f, geometry: geometry, generation: rand.Text()[:16]}
	hold, now, err := f.do(context.WithoutCancel(ctx), "open", b.header(0, 0), replaces)
	if err != nil || hold == "" {
		return nil, cmp.Or(err, ErrBuilding)
	}
	b.began = now
	b.renewal.Start(RenewEvery, func() { _, _, _ = f.do(f.conn.ctx, "renew", b.generation) })
	// A write from before the journal opened may not have reached the source yet.
	if !task.Pause(ctx, duration(number(hold)), nil) {
		b.End()
		return nil, ctx.Err()
	}
	return b, nil
}

// Generation returns the name of the filter that is being built.
func (b *Build) Generation() string { return b.generation }

func (b *Build) header(keys, set uint) string {
	return fmt.Sprintf(filterHeader, b.geometry.Bits, b.geometry.Hashes, b.generation, keys, b.began, set)
}

// Commit uploads a filter of so many keys and makes it the fleet's for life.
func (b *Build) Commit(ctx context.Context, filter *bloom.BloomFilter, keys uint, life time.Duration) error {
	data, offset := []byte(b.header(keys, filter.BitSet().Count())), 0
	for chunk := range slices.Chunk(filter.BitSet().Words(), chunkWords) {
		for _, word := range chunk {
			data = binary.BigEndian.AppendUint64(data, bits.Reverse64(^word))
		}
		if _, err := b.do(ctx, "write", strconv.Itoa(offset), string(data)); err != nil {
			return err
		}
		data, offset = data[:0], offset+len(data)
	}
	// Each step replays a piece of the journal, and the one that reaches its end commits.
	var err error
	for cursor := strconv.Itoa(headerSize); err == nil && cursor != "done"; {
		cursor, err = b.do(ctx, "commit", cursor, millis(life))
	}
	return err
}

func (b *Build) do(ctx context.Context, op string, args ...string) (string, error) {
	reply, _, err := b.filter.do(ctx, append([]string{op, b.generation}, args...)...)
	if err = cmp.Or(err, ctx.Err()); err == nil && reply == "" {
		err = ErrFilterChanged
	}
	return reply, err
}

// End gives up whatever is left of the build. If Redis cannot be told, it expires.
func (b *Build) End() {
	b.renewal.Stop()
	_, _ = b.do(b.filter.conn.ctx, "abort")
}
