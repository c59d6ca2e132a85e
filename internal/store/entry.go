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
const (
	version       = "cg1"
	controlFields = 8
	bodyFields    = 4
)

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
	stamp, version, token, flags string
	fresh, keep, deadline        int64
	firstMark, lastMark          int64 // of the two; zero if there is none
}

// split cuts len(fields) fields off the front of text.
func split(text string, fields []string) (rest string, ok bool) {
	n, start := 0, 0
	for i := range len(text) {
		if text[i] == '|' {
			fields[n], start = text[start:i], i+1
			if n++; n == len(fields) {
				return text[start:], true
			}
		}
	}
	return "", false
}

// number reads a count of milliseconds. It returns -1 for anything else, including
// a number that a duration could not hold.
func number(text string) (n int64) {
	for i := range len(text) {
		if text[i] < '0' || text[i] > '9' || i > 13 {
			return -1
		}
		n = n*10 + int64(text[i]-'0')
	}
	if text == "" || n > int64(Forever/time.Millisecond) {
		return -1
	}
	return n
}

func parseControl(text string) (c control, body string, ok bool) {
	if !strings.HasPrefix(text, version+"|") {
		return c, "", false
	}
	var f [controlFields]string
	body, ok = split(text, f[:])
	c = control{
		stamp: f[1], version: f[2], token: f[5], flags: f[7],
		fresh: number(f[2]), keep: number(f[3]), deadline: number(f[6]),
	}
	if f[4] != "0" {
		lag, writing, _ := strings.Cut(f[4], ",")
		a, b := number(lag), number(cmp.Or(writing, "0"))
		c.firstMark, c.lastMark = min(cmp.Or(a, b), cmp.Or(b, a)), max(a, b)
	}
	return c, body, ok && min(c.fresh, c.firstMark, c.deadline) >= 0 && (c.keep >= 0 || f[3] == "-1")
}

func parseBody(text string) Body {
	var f [bodyFields]string
	payload, ok := split(text, f[:])
	ttl := number(f[1])
	if !ok || f[0] != string(Value) && f[0] != string(Null) || ttl < 0 || f[0] == string(Null) && f[2] != "" {
		return Body{}
	}
	if sum, err := strconv.ParseUint(f[3], 16, 32); err != nil || uint32(sum) != checksum(payload) {
		return Body{}
	}
	return Body{Kind: Kind(f[0][0]), Type: f[2], Payload: payload, TTL: duration(ttl)}
}

func (b *Body) encode() string {
	return string(b.Kind) + "|" + millis(b.TTL) + "|" + b.Type + "|" + strconv.FormatUint(uint64(checksum(b.Payload)), 16) + "|" + b.Payload
}

// parseEntry reads an entry that must carry the given stamp. now is Redis's clock,
// or zero if it was not read; ok is false if this entry cannot be judged without it.
func parseEntry(text, stamp string, now int64) (e Entry, ok bool) {
	c, body, ok := parseControl(text)
	if !ok || c.stamp != stamp {
		return Entry{}, true
	}
	// A load that was claimed under a mark is no good to a read that begins after it.
	if c.firstMark == 0 && c.deadline > now || now != 0 && min(c.deadline, c.firstMark) > now {
		e.Lease = c.token
	}
	if body == "" {
		return e, true
	}
	e.Body, e.Version, e.Capped = parseBody(body), c.version, c.fresh == c.firstMark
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
