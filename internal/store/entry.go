package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math"
	"strconv"
	"strings"
	"time"
	"unsafe"
)

// An entry is a header of fields that end in '|', then the payload:
//
//	cg1|stamp|fresh|keep|mark|token|deadline|flags|  kind|ttl|type|checksum|  payload
//
// Scripts own the first part (lua/entry.lua) and treat the rest as a body to carry.
const version = "cg1"

// Forever is the staleness of an entry that has no TTL in Redis.
const Forever time.Duration = math.MaxInt64

// Kind says what an entry holds.
type Kind byte

// The kinds of entry.
const (
	Nothing Kind = 0   // no key, only a lease, or something that is not ours
	Value   Kind = 'v' // a value
	Null    Kind = 'n' // the source has no such row
)

// Body is what a load stores.
type Body struct {
	Kind    Kind
	Type    string // the fingerprint of the payload's type
	Payload string
	TTL     time.Duration // how long it is fresh once stored
}

// Entry is what Redis holds for a key.
type Entry struct {
	Body
	// Version tells this body from its successor. It is set for a damaged body too.
	Version string
	// Left is the freshness left, which is negative once stale. It is [Forever] for
	// a fresh entry that was read without the clock.
	Left time.Duration
	// Keep is how long past its freshness the writer allows it to be served.
	Keep time.Duration
	// Capped says that a recent write cut its freshness short.
	Capped bool
	// Lease is the token of a load under way, if any.
	Lease string
	// Err is why Redis could not be read.
	Err error
}

type control struct {
	stamp, version, token string
	fresh, keep, deadline int64
	firstMark, lastMark   int64 // of the two; zero if there is none
}

// A header reads fields that end in '|' off the front of a text. Once one is malformed
// it is bad, and the rest are empty.
type header struct {
	rest string
	bad  bool
}

func (h *header) text() (field string) {
	for i := range len(h.rest) {
		if h.rest[i] == '|' {
			field, h.rest = h.rest[:i], h.rest[i+1:]
			return field
		}
	}
	h.rest, h.bad = "", true
	return ""
}

func (h *header) number() int64 { return h.count(h.text()) }

func (h *header) count(field string) int64 {
	n := number(field)
	h.bad = h.bad || n < 0
	return n
}

// number reads a count of milliseconds. It returns -1 for anything else, including
// a number that a duration could not hold.
func number(text string) (n int64) {
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return -1
		}
		n = n*10 + int64(digit)
	}
	if text == "" || len(text) > 13 || n > int64(Forever/time.Millisecond) {
		return -1
	}
	return n
}

func (c *control) read(h *header) {
	c.stamp, c.version = h.text(), h.text()
	c.fresh, c.keep = h.count(c.version), -1
	if keep := h.text(); keep != "-1" {
		c.keep = h.count(keep)
	}
	if marks := h.text(); marks != "0" {
		lag, writing, _ := strings.Cut(marks, ",")
		a, b := h.count(lag), h.count(cmp.Or(writing, "0"))
		c.firstMark, c.lastMark = min(cmp.Or(a, b), cmp.Or(b, a)), max(a, b)
	}
	c.token, c.deadline = h.text(), h.number()
	h.text() // the flags are for scripts
}

// read leaves b empty unless the body is whole.
func (b *Body) read(h *header) {
	kind, ttl, typ, sum := h.text(), h.number(), h.text(), h.text()
	known := kind == string(Value) || kind == string(Null) && typ == ""
	var digits [8]byte // to spell the checksum is quicker than to parse it
	if known && !h.bad && sum == string(strconv.AppendUint(digits[:0], uint64(checksum(h.rest)), 16)) {
		b.Kind, b.Type, b.Payload, b.TTL = Kind(kind[0]), typ, h.rest, duration(ttl)
	}
}

func (b *Body) encode() string {
	return string(b.Kind) + "|" + millis(b.TTL) + "|" + b.Type + "|" + strconv.FormatUint(uint64(checksum(b.Payload)), 16) + "|" + b.Payload
}

// parseEntry reads an entry that must carry the given stamp. now is Redis's clock,
// or zero if it was not read; ok is false if this entry cannot be judged without it.
func parseEntry(text, stamp string, now int64) (e Entry, ok bool) {
	var h header
	var c control
	if h.rest, ok = strings.CutPrefix(text, version+"|"); !ok {
		return e, true
	}
	if c.read(&h); h.bad || c.stamp != stamp {
		return e, true
	}
	// A load that was claimed under a mark is no good to a read that begins after it.
	if c.firstMark == 0 && c.deadline > now || now != 0 && min(c.deadline, c.firstMark) > now {
		e.Lease = c.token
	}
	if h.rest == "" {
		return e, true
	}
	e.read(&h)
	e.Version, e.Capped = c.version, c.fresh == c.firstMark
	e.Left, e.Keep = duration(c.fresh-now), duration(c.keep)
	if c.keep < 0 {
		e.Keep = Forever
	}
	if now == 0 {
		// The key's own TTL vouches for the entry, unless something has extended it.
		e.Left = Forever
		return e, c.keep == 0 && c.token == "" && c.lastMark <= c.fresh
	}
	return e, true
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(payload string) uint32 {
	return crc32.Checksum(unsafe.Slice(unsafe.StringData(payload), len(payload)), castagnoli) //nolint:gosec // only read
}

// A stamper sums up the generations of an entry's tags.
type stamper struct {
	sum     uint64
	tags    int
	missing bool
	mark    time.Duration // the longest that any of them is still marked
}

// add takes a tag's "generation|mark", read at Redis time now.
func (s *stamper) add(text string, now int64) {
	generation, mark, _ := strings.Cut(text, "|")
	digest := sha256.Sum256([]byte(generation))
	s.sum += binary.BigEndian.Uint64(digest[:])
	s.tags++
	s.missing = s.missing || generation == ""
	s.mark = max(s.mark, duration(number(mark)-now))
}

func (s *stamper) stamp() string {
	switch {
	case s.tags == 0:
		return ""
	case s.missing:
		return "|" // in no entry, since a generation that is gone counts as changed
	}
	return strconv.FormatUint(s.sum>>23, 36)
}

func duration(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

func millis(d time.Duration) string {
	if d == Forever {
		return "-1"
	}
	return strconv.FormatInt(d.Milliseconds(), 10)
}
