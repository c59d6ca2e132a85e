package keys_test

import (
	"errors"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"
	"uuid"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/keys"
)

// colour has the usual lossy MarshalText of an enumeration.
type colour int

func (colour) MarshalText() ([]byte, error) { return []byte("unknown"), nil }

type sku struct{ code string }

var errNoCode = errors.New("no code")

func (s *sku) MarshalText() ([]byte, error) {
	if s.code == "" {
		return nil, errNoCode
	}
	return []byte("sku:" + s.code), nil
}

func encode[K comparable](t *testing.T, key K) (string, error) {
	t.Helper()
	e, err := keys.New[K]("p/", nil)
	require.NoError(t, err)
	return e.Encode(key)
}

func assertSpelling[K comparable](t *testing.T, key K, want string) {
	t.Helper()
	got, err := encode(t, key)
	require.NoError(t, err)
	assert.Equal(t, "p/"+want, got)
}

func TestSpellingsArePinned(t *testing.T) {
	t.Parallel()
	type name string
	type page struct {
		shop  name
		Item  sku
		Range [2]int8
		Size  uint
		Draft bool
	}
	type hosted struct {
		netip.Addr
		Port int
	}
	assertSpelling(t, int64(math.MinInt64), "-9223372036854775808")
	assertSpelling(t, uint64(math.MaxUint64), "18446744073709551615")
	assertSpelling(t, true, "true")
	assertSpelling(t, "", "")
	assertSpelling(t, name("a:b\\\xff"), "a:b\\\xff")
	assertSpelling(t, colour(3), "3")
	assertSpelling(t, sku{"7"}, "sku:7")
	assertSpelling(t, uuid.MustParse("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"), "f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
	assertSpelling(t, time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), "2026-01-02T03:04:05Z")
	assertSpelling(t, [3]byte{0, 10, 255}, "000aff")
	assertSpelling(t, struct{}{}, "")
	assertSpelling(t, struct{ sum [2]byte }{[2]byte{1, 2}}, "0102")
	assertSpelling(t, struct{ item sku }{sku{"7"}}, `sku\:7`)
	assertSpelling(t, page{`a:\`, sku{"7"}, [2]int8{-1, 1}, 5, false}, `a\:\\:sku\:7:-1:1:5:false`)
	assertSpelling(t, hosted{netip.MustParseAddr("192.0.2.1"), 80}, "192.0.2.1:80")
}

func TestNoTwoKeysShareASpelling(t *testing.T) {
	t.Parallel()
	type key struct {
		First string
		Rest  [2]string
	}
	texts := []string{""}
	for i := 0; len(texts[i]) < 3; i++ {
		texts = append(texts, texts[i]+":", texts[i]+`\`, texts[i]+"a")
	}
	e, err := keys.New[key]("", nil)
	require.NoError(t, err)
	n, spellings := len(texts), map[string]bool{}
	for i := range n * n * n {
		text, _ := e.Encode(key{texts[i%n], [2]string{texts[i/n%n], texts[i/n/n]}})
		spellings[text] = true
	}
	assert.Zero(t, n*n*n-len(spellings), "collisions")
}

func assertNeedsAFunc[K comparable](t *testing.T, cause string) {
	t.Helper()
	_, err := keys.New[K]("", nil)
	assert.ErrorContains(t, err, cause+" has no unambiguous text; use WithKeyFunc")
	_, err = keys.New("", func(K) string { return "" })
	assert.NoError(t, err)
}

func TestAmbiguousTypesNeedAFunc(t *testing.T) {
	t.Parallel()
	assertNeedsAFunc[float64](t, "float64")
	assertNeedsAFunc[*int](t, "*int")
	assertNeedsAFunc[*sku](t, "*keys_test.sku")
	assertNeedsAFunc[any](t, "interface {}")
	assertNeedsAFunc[[2]complex64](t, "complex64")
	assertNeedsAFunc[struct{ C chan int }](t, "chan int")
}

func TestAFuncReplacesTheSpelling(t *testing.T) {
	t.Parallel()
	e, err := keys.New("p/", strings.ToLower)
	require.NoError(t, err)
	text, err := e.Encode("A:B")
	require.NoError(t, err)
	assert.Equal(t, "a:b", text[e.PrefixLen():])
}

func TestAMarshalersErrorIsReturned(t *testing.T) {
	t.Parallel()
	_, err := encode(t, [2]sku{{}, {"7"}})
	assert.ErrorIs(t, err, errNoCode)
}
