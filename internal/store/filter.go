package store

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/redis/go-redis/v9"
)

// A filter is one Redis string: a header of fixed width, then the bitmap.
//
//	cgb1|bits|hashes|generation|keys|built|set|
//
// The bitmap is stored inverted. Redis reads what is missing as zeros, which so mean
// "maybe": a filter that is evicted, cut short or wiped lets everything through.
const (
	filterHeader = "cgb1|%010d|%02d|%16s|%012d|%013d|%010d|      "
	geometrySize = 19
	headerSize   = 80
	chunkWords   = 32 << 10 // a bitmap travels in pieces of 256 KiB

	// MaxFilterBits is the size of the largest filter that a Redis string can hold.
	MaxFilterBits = 1<<32 - headerSize*8
	// MaxFilterHashes is the most bits that a key may have.
	MaxFilterHashes = 64
)

// Errors of a filter.
var (
	ErrFilterChanged = errors.New("the Bloom filter was dropped or replaced meanwhile")
	ErrFilterDamaged = errors.New("the Bloom filter is damaged")
)

// Geometry fixes which bits a key has.
type Geometry struct{ Bits, Hashes uint }

func (g Geometry) String() string {
	return fmt.Sprintf(filterHeader, g.Bits, g.Hashes, "", 0, 0, 0)[:geometrySize]
}

// Positions returns the bits of a Redis key.
func (g Geometry) Positions(key string) []uint64 {
	positions := bloom.Locations([]byte(key), g.Hashes)
	for i := range positions {
		positions[i] %= uint64(g.Bits)
	}
	return positions
}

// FilterState describes the fleet's filter. It is zero if there is none.
type FilterState struct {
	Geometry
	Generation string
	Keys       uint // that its scan gave
	Set        uint // bits
	Age        time.Duration
	built      int64
}

// Precedes reports whether s is an earlier state than one that was read before it,
// which means that Redis has lost writes.
func (s FilterState) Precedes(before FilterState) bool {
	return s.Generation != "" && (s.built < before.built || s.Generation == before.Generation && s.Set < before.Set)
}

func (h *header) size() uint { return uint(max(h.number(), 0)) } //nolint:gosec // not negative

func (h *header) geometry() Geometry {
	h.text() // the version, which the scripts have checked
	return Geometry{h.size(), h.size()}
}

func parseFilterState(text string, now int64) FilterState {
	h := header{rest: text}
	state := FilterState{Geometry: h.geometry(), Generation: h.text(), Keys: h.size(), built: h.number(), Set: h.size()}
	state.Age = duration(now - state.built)
	if h.bad {
		return FilterState{}
	}
	return state
}

// Filter is the fleet's Bloom filter.
type Filter struct {
	conn *Conn
	keys []string
	// shapes is what the last write found: the geometries of the filter and of one
	// being built, with a space between, or "" for neither. It is nil until there has been a reply.
	shapes atomic.Pointer[string]
}

// NewFilter returns the filter of conn's cache, whether or not there is one in Redis.
func NewFilter(conn *Conn) *Filter {
	f := &Filter{conn: conn, keys: conn.filter()}
	if conn.cluster != nil {
		// To know, should the filter's node die, whether writes depend on it.
		conn.tasks.Go(func() { _, _ = f.State(conn.ctx) })
	}
	return f
}

func (f *Filter) call(args ...string) call {
	return call{script: filterScript, key: f.keys[0], more: f.keys[1:], args: args}
}

func (f *Filter) do(ctx context.Context, args ...string) (text string, now int64, err error) {
	return f.conn.run(ctx, f.call(args...))[0].wait(ctx)
}

func (f *Filter) mayExist() bool {
	shapes := f.shapes.Load()
	return f.conn.cluster == nil || shapes == nil || *shapes != ""
}

// State reads the filter's header. A filter that is visibly damaged counts as none.
func (f *Filter) State(ctx context.Context) (FilterState, error) {
	header, now, err := f.do(ctx, "state")
	if err == nil && header == "" {
		f.shapes.CompareAndSwap(nil, new(""))
	} else if known := f.shapes.Load(); err == nil && (known == nil || *known == "") {
		f.shapes.Store(new(header[:geometrySize] + " "))
	}
	return parseFilterState(header, now), err
}

// Drop removes the filter and ends a build in progress.
func (f *Filter) Drop(ctx context.Context) error { return f.drop(ctx, 0) }

func (f *Filter) drop(ctx context.Context, hold time.Duration) error {
	_, _, err := f.do(ctx, "drop", millis(hold))
	return err
}

// Copy downloads the filter that state describes.
func (f *Filter) Copy(ctx context.Context, state FilterState) (*bloom.BloomFilter, error) {
	words := make([]uint64, state.Bits/64)
	offset := headerSize
	for chunk := range slices.Chunk(words, chunkWords) {
		text, _, err := f.do(ctx, "read", state.Generation, strconv.Itoa(offset), strconv.Itoa(offset+8*len(chunk)-1))
		if err != nil || len(text) != 8*len(chunk) {
			return nil, cmp.Or(err, ErrFilterChanged)
		}
		for i := range chunk {
			chunk[i] = ^bits.Reverse64(binary.BigEndian.Uint64([]byte(text[8*i : 8*i+8])))
		}
		offset += len(text)
	}
	after, err := f.State(ctx)
	if err != nil || after.Generation != state.Generation {
		return nil, cmp.Or(err, ErrFilterChanged)
	}
	// Writes only set bits, and count them, so the copy must lie between the two counts.
	filter := bloom.FromWithM(words, state.Bits, state.Hashes)
	if set := filter.BitSet().Count(); set < state.Set || set > after.Set {
		return nil, ErrFilterDamaged
	}
	return filter, nil
}

// A bit is a position in the filter at key.
type bit struct {
	key      string
	position uint64
}

// Unset reports for each position whether it is unset in the fleet's filter. It fails
// with [ErrFilterChanged] unless that filter has the given geometry, as text.
func (f *Filter) Unset(ctx context.Context, geometry string, positions []uint64, unset []bool) error {
	items := make([]bit, 0, 4)
	for _, position := range positions {
		items = append(items, bit{f.keys[0], position})
	}
	for i, t := range exchange(ctx, f.conn, func(n *node) *lane[bit] { return &n.bits }, items, false, make([]ticket, 0, 4)) {
		text, _, err := t.wait(ctx)
		if err != nil || text[1:] != geometry {
			return cmp.Or(err, ErrFilterChanged)
		}
		unset[i] = text[0] == '1'
	}
	return nil
}

// sendBits replies with each bit followed by the filter's geometry. The two need not
// be read atomically: every generation of one geometry has every row's bits.
func sendBits(ctx context.Context, rdb redis.UniversalClient, items []bit, _ bool) (replies, error) {
	cmds := make([]redis.Cmder, len(items), len(items)+1)
	gets := make([]*redis.IntCmd, len(items))
	for i, item := range items {
		gets[i] = redis.NewIntCmd(ctx, "getbit", item.key, item.position+headerSize*8)
		cmds[i] = gets[i]
	}
	header := redis.NewStringCmd(ctx, "getrange", items[0].key, 0, geometrySize-1)
	if err := process(ctx, rdb, append(cmds, header)); err != nil {
		return replies{}, err
	}
	if err := header.Err(); err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE") {
		return replies{}, err
	}
	r := replies{texts: make([]string, len(items))}
	texts := [2]string{"0" + header.Val(), "1" + header.Val()}
	for i, get := range gets {
		r.texts[i] = texts[get.Val()&1]
	}
	return r, nil
}
