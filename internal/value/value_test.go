package value_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/value"
)

func codecOf[V any](t *testing.T, c codec.Codec) *value.Codec[V] {
	t.Helper()
	vc, err := value.New[V](c)
	require.NoError(t, err)
	return vc
}

func assertKept[V any](t *testing.T, v V) {
	t.Helper()
	_, decoded, err := codecOf[V](t, nil).Encode(v)
	require.NoError(t, err)
	assert.Equal(t, v, decoded)
}

// assertNotLostInSilence accepts a refusal of the type, a refusal of the value, or an equal copy.
func assertNotLostInSilence[V any](t *testing.T, v V) {
	t.Helper()
	if c, err := value.New[V](nil); err == nil {
		if payload, decoded, err := c.Encode(v); err == nil {
			assert.Equal(t, v, decoded, payload)
		}
	}
}

func assertRefused[V any](t *testing.T, cause string) {
	t.Helper()
	_, err := value.New[V](nil)
	assert.ErrorContains(t, err, cause)
}

// secret has an unexported field, and marshalers that carry it.
type secret struct{ text string }

func (s *secret) MarshalText() ([]byte, error) { return []byte(s.text), nil }
func (s *secret) UnmarshalText(text []byte) error {
	s.text = string(text)
	return nil
}

// login is written for an API's responses, and has nothing to read that back.
type login struct{ Name, Hash string }

func (l login) MarshalJSON() ([]byte, error) { return json.Marshal(map[string]string{"Name": l.Name}) }

// status prints as a word, and cannot be parsed.
type status int

func (status) MarshalText() ([]byte, error) { return []byte("active"), nil }

type base struct{ ID int }

type tree struct{ Children []*tree }

func TestTypesThatLoseNothingAreAccepted(t *testing.T) {
	t.Parallel()
	type Extra struct{ Note string }
	type record struct {
		base
		*Extra
		_      int
		Secret secret
		Big    *big.Int
	}
	assertKept(t, record{base: base{1}, Secret: secret{"s"}, Big: new(big.Int).Lsh(big.NewInt(1), 100)})
	assertKept(t, record{Extra: &Extra{"n"}})
	assertKept(t, struct{ time.Time }{time.Unix(5, 0).UTC()})
	assertKept(t, tree{[]*tree{{}, nil}})
	assertKept(t, struct{ ID, Id int }{1, 2}) //nolint:revive // names that differ only in case are the point
	assertKept(t, []any{float64(1 << 53), "x", nil, true})
}

func TestTypesThatLoseAFieldAreRefused(t *testing.T) {
	t.Parallel()
	type Base struct{ ID int }
	type Shadow struct {
		Base
		ID int
	}
	type Locked struct{ mu sync.Mutex } //nolint:unused // only its type is read
	type Loop struct{ *Loop }
	assertRefused[Shadow](t, `field Shadow.ID has the JSON name "ID", like field Base.ID`)
	assertRefused[[]Locked](t, "field Locked.mu is unexported")
	assertRefused[struct{ *base }](t, "base is unexported")
	assertRefused[Loop](t, "embeds its own type")
	assertRefused[map[base]int](t, "map keys of type value_test.base")
	assertRefused[map[bool]int](t, "map keys of type bool")
	assertRefused[[1]complex128](t, "complex128")
	assertRefused[error](t, "interface error")
}

func TestValuesThatWouldBeAlteredAreRefused(t *testing.T) {
	t.Parallel()
	type record struct {
		Names map[string][]*string
		Any   any
		When  time.Time
	}
	c := codecOf[record](t, nil)
	for cause, values := range map[string][]record{
		"UTF-8":        {{Names: map[string][]*string{"\xff": nil}}, {Names: map[string][]*string{"a": {nil, new("\xff")}}}, {Any: []string{"\xff"}}},
		"2^53":         {{Any: 1<<53 + 1}, {Any: []int64{-1<<53 - 1}}, {Any: map[string]uint64{"a": math.MaxUint64}}},
		"another type": {{Any: base{1}}, {Any: time.Unix(0, 0)}, {Any: map[int]int{1: 1}}, {Any: json.Number("1")}},
		"zone offset":  {{When: time.Unix(0, 0).In(time.FixedZone("", 3601))}},
		"NaN":          {{Any: math.NaN()}},
	} {
		for _, v := range values {
			_, _, err := c.Encode(v)
			assert.ErrorContains(t, err, cause, "%+v", v)
		}
	}
	cycle := &tree{}
	cycle.Children = []*tree{cycle}
	_, _, err := codecOf[*tree](t, nil).Encode(cycle)
	assert.ErrorContains(t, err, "cycle")
}

func TestMarshalersLoseNothingInSilence(t *testing.T) {
	t.Parallel()
	assertNotLostInSilence(t, login{"ann", "hash"})
	assertNotLostInSilence(t, []login{{"ann", "hash"}})
	assertNotLostInSilence(t, status(2))
	assertNotLostInSilence(t, map[status]int{1: 1, 2: 2})
	assertNotLostInSilence(t, map[string]secret{"a": {"s"}})
	assertNotLostInSilence(t, map[string]big.Int{"a": *big.NewInt(5)})
	assertNotLostInSilence(t, secret{"caf\xe9"})
}

// scribbler changes the bytes that it is given, as an in-place decoder may.
type scribbler string

func (s *scribbler) UnmarshalJSON(data []byte) error {
	*s = scribbler(strings.Trim(string(data), `"`))
	clear(data)
	return nil
}

func TestNothingThatACallerCanChangePointsIntoThePayload(t *testing.T) {
	t.Parallel()
	type record struct {
		Text  string
		Bytes []byte
		Raw   json.RawMessage
		Own   scribbler
	}
	want := record{"a\n\u00e9", []byte("bytes"), json.RawMessage(`[1]`), "own"}
	for _, c := range []*value.Codec[record]{codecOf[record](t, nil), codecOf[record](t, codec.Compressed(codec.JSON(), 1000))} {
		payload, got, err := c.Encode(want)
		for range 3 {
			require.NoError(t, err)
			require.Equal(t, want, got)
			clear(got.Bytes)
			clear(got.Raw)
			got, err = c.Decode(c.Print(""), payload)
		}
	}
}

type brokenCodec struct {
	codec.Codec
	fault func() error
}

func (c brokenCodec) Unmarshal([]byte, any) error { return c.fault() }

func TestACodecThatCannotReadItsOwnOutputIsAnError(t *testing.T) {
	t.Parallel()
	for _, fault := range []func() error{func() error { return errors.New("bad wire") }, func() error { panic("bad wire") }} {
		c := codecOf[int](t, brokenCodec{codec.JSON(), fault})
		_, _, err := c.Encode(1)
		assert.ErrorContains(t, err, "bad wire")
		_, err = c.Decode(c.Print(""), "1")
		assert.ErrorContains(t, err, "bad wire")
	}
}

// opens reports whether a reader of type R accepts what was written for v.
func opens[R, W any](t *testing.T, c codec.Codec, v W) bool {
	t.Helper()
	writer := codecOf[W](t, c)
	payload, _, err := writer.Encode(v)
	require.NoError(t, err)
	_, err = codecOf[R](t, c).Decode(writer.Print(""), payload)
	return err == nil
}

func TestAnotherVersionOfATypeOpensOnlyIfItHasEveryField(t *testing.T) {
	t.Parallel()
	type narrow struct{ A int }
	type wide struct{ A, B int }
	type renamed struct {
		Second int `json:"B"`
		First  int `json:"A"`
	}
	assert.Equal(t, codecOf[wide](t, nil).Print(""), codecOf[renamed](t, nil).Print(""))
	assert.True(t, opens[narrow](t, nil, wide{}))
	assert.True(t, opens[*narrow](t, nil, narrow{}))
	assert.True(t, opens[struct{ A int64 }](t, nil, narrow{}))
	assert.True(t, opens[map[string][]narrow](t, nil, map[string][]wide{"k": {{}}}))
	assert.True(t, opens[wide](t, codec.Gob(), wide{}))

	assert.False(t, opens[wide](t, nil, narrow{}))
	assert.False(t, opens[map[string][]wide](t, nil, map[string][]narrow{"k": {{}}}))
	assert.False(t, opens[narrow](t, nil, struct{ A *int }{}), "null is not zero")
	assert.False(t, opens[struct{ A int8 }](t, nil, narrow{300}))
	assert.False(t, opens[struct{ A time.Time }](t, nil, struct{ A *time.Time }{}), "null is not the zero time")
	assert.False(t, opens[narrow](t, nil, struct{ A float64 }{1.5}))
	assert.False(t, opens[[3]int](t, nil, [2]int{}))
	assert.False(t, opens[[1]int](t, nil, [2]int{}))
	assert.False(t, opens[*narrow](t, nil, []int(nil)), "a nil pointer is never a value")
	assert.False(t, opens[wide](t, codec.Gob(), narrow{1}))
	assert.False(t, opens[narrow](t, codec.Gob(), wide{1, 2}), "no other codec can show which fields it has")
}

func TestFlatTypesAreThoseThatAssignmentCopies(t *testing.T) {
	t.Parallel()
	type flat struct {
		Name string
		When [2]time.Time
	}
	assert.True(t, value.Flat[flat]())
	assert.False(t, value.Flat[*flat]())
	assert.False(t, value.Flat[[1]tree]())
	assert.False(t, value.Flat[struct{ Any any }]())
	assert.False(t, value.Flat[map[int]int]())
	assert.False(t, value.Flat[big.Int](), "its slice is unexported")
}
