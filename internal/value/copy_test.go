package value_test

import (
	"encoding/json"
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cacheguard/cacheguard/codec"
)

// scribble zeroes all that can be reached through v.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			scribble(v.Elem())
		}
	case reflect.Slice, reflect.Array:
		for _, item := range v.Seq2() {
			scribble(item)
		}
	case reflect.Map:
		for _, item := range v.Seq2() {
			scribble(item)
		}
		v.Clear()
	case reflect.Struct:
		for _, field := range v.Fields() {
			scribble(field)
		}
	default:
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestACopyEqualsADecodedValueAndSharesNothing(t *testing.T) {
	t.Parallel()
	c, plain := codecOf[*Plain](t, nil), rapid.Ptr(rapid.Make[Plain](), true)
	copyOf := c.Copier()
	rapid.Check(t, func(t *rapid.T) {
		payload, kept, err := c.Encode(plain.Draw(t, "plain"))
		require.NoError(t, err)
		want, err := c.Decode(c.Print(""), payload)
		require.NoError(t, err)

		copied, _ := copyOf(kept)
		require.Equal(t, want, copied)
		scribble(reflect.ValueOf(copied))
		require.Equal(t, want, kept)
	})
}

func TestACopyCountsWhatItAllocates(t *testing.T) {
	t.Parallel()
	_, bytes := codecOf[map[string][]int64](t, nil).Copier()(map[string][]int64{"zeros": make([]int64, 1000)})
	assert.InDelta(t, 10_000, bytes, 2500)
}

// currency decodes to a pointer whose identity matters.
type currency struct{ Code *string }

func (currency) MarshalText() ([]byte, error) { return nil, nil }
func (*currency) UnmarshalText([]byte) error  { return nil }

func TestWhatOnlyADecoderCanBuildIsNotCopied(t *testing.T) {
	t.Parallel()
	assert.Nil(t, codecOf[*big.Int](t, nil).Copier())
	assert.Nil(t, codecOf[[]currency](t, nil).Copier())
	assert.Nil(t, codecOf[map[string]any](t, nil).Copier())
	assert.Nil(t, codecOf[tree](t, nil).Copier())
	assert.Nil(t, codecOf[[]int](t, codec.Gob()).Copier())
	assert.NotNil(t, codecOf[struct {
		Raw  json.RawMessage
		Seen *time.Time
	}](t, nil).Copier())
}
