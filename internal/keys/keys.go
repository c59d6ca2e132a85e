// Package keys spells cache keys as text, so that no two keys of one type have
// the same spelling. The spelling is a stored format.
package keys

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
)

// Encoder spells keys of type K after a fixed prefix.
type Encoder[K comparable] struct {
	prefix string
	custom func(K) string
	spell  speller
}

// A speller appends the text of v, which is addressable.
type speller func(dst []byte, v reflect.Value) ([]byte, error)

// New returns an encoder that uses custom, or the built-in spelling if custom is nil.
func New[K comparable](prefix string, custom func(K) string) (*Encoder[K], error) {
	e := &Encoder[K]{prefix: prefix, custom: custom}
	if custom != nil {
		return e, nil
	}
	var err error
	if e.spell, err = compile(reflect.TypeFor[K](), false); err != nil {
		return nil, fmt.Errorf("key type %v: %w; use WithKeyFunc", reflect.TypeFor[K](), err)
	}
	return e, nil
}

// PrefixLen returns the length of the prefix.
func (e *Encoder[K]) PrefixLen() int { return len(e.prefix) }

// Encode returns the prefix followed by the text of key.
func (e *Encoder[K]) Encode(key K) (string, error) {
	if e.custom != nil {
		return e.prefix + e.custom(key), nil
	}
	// The usual kinds take one allocation, that of the result.
	var digits [20]byte
	switch v := reflect.ValueOf(key); {
	case v.Kind() == reflect.String:
		return e.prefix + v.String(), nil
	case v.CanInt():
		return e.prefix + string(strconv.AppendInt(digits[:0], v.Int(), 10)), nil
	case v.CanUint():
		return e.prefix + string(strconv.AppendUint(digits[:0], v.Uint(), 10)), nil
	}
	dst := append(make([]byte, 0, len(e.prefix)+64), e.prefix...)
	dst, err := e.spell(dst, reflect.ValueOf(new(key)).Elem())
	return string(dst), err
}

// compile returns the speller of t. Numbers and strings go by their kind even if
// they have a MarshalText, which is often lossy ("unknown").
func compile(t reflect.Type, nested bool) (speller, error) {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return func(dst []byte, v reflect.Value) ([]byte, error) { return appendText(dst, v.String(), nested), nil }, nil
	case t.Kind() == reflect.Bool:
		return func(dst []byte, v reflect.Value) ([]byte, error) { return strconv.AppendBool(dst, v.Bool()), nil }, nil
	case zero.CanInt():
		return func(dst []byte, v reflect.Value) ([]byte, error) { return strconv.AppendInt(dst, v.Int(), 10), nil }, nil
	case zero.CanUint():
		return func(dst []byte, v reflect.Value) ([]byte, error) { return strconv.AppendUint(dst, v.Uint(), 10), nil }, nil
	case marshalsWhole(t):
		return func(dst []byte, v reflect.Value) ([]byte, error) {
			// NewAt reaches the method of an unexported field too.
			m, _ := reflect.TypeAssert[encoding.TextMarshaler](reflect.NewAt(t, v.Addr().UnsafePointer()))
			text, err := m.MarshalText()
			return appendText(dst, string(text), nested), err
		}, nil
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return func(dst []byte, v reflect.Value) ([]byte, error) { return hex.AppendEncode(dst, v.Bytes()), nil }, nil
	case t.Kind() == reflect.Array:
		return compileParts(t.Len(), func(int) reflect.Type { return t.Elem() }, reflect.Value.Index)
	case t.Kind() == reflect.Struct:
		return compileParts(t.NumField(), func(i int) reflect.Type { return t.Field(i).Type }, reflect.Value.Field)
	}
	return nil, fmt.Errorf("%v has no unambiguous text", t)
}

// compileParts joins n parts with colons. Their number is fixed by the type, so
// escaping the text inside them is enough to keep keys apart.
func compileParts(n int, typeOf func(int) reflect.Type, part func(reflect.Value, int) reflect.Value) (speller, error) {
	parts := make([]speller, n)
	for i := range parts {
		var err error
		if parts[i], err = compile(typeOf(i), true); err != nil {
			return nil, err
		}
	}
	return func(dst []byte, v reflect.Value) (_ []byte, err error) {
		for i := 0; i < n && err == nil; i++ {
			if i > 0 {
				dst = append(dst, ':')
			}
			dst, err = parts[i](dst, part(v, i))
		}
		return dst, err
	}, nil
}

// marshalsWhole reports whether t has a MarshalText that covers all of it. One
// promoted from an embedded field would leave the other fields out.
func marshalsWhole(t reflect.Type) bool {
	marshaler := reflect.TypeFor[encoding.TextMarshaler]()
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(marshaler) || reflect.PointerTo(f.Type).Implements(marshaler)) {
				return false
			}
		}
	}
	return reflect.PointerTo(t).Implements(marshaler)
}

func appendText(dst []byte, text string, nested bool) []byte {
	for i := range len(text) {
		if nested && (text[i] == ':' || text[i] == '\\') {
			dst = append(dst, '\\')
		}
		dst = append(dst, text[i])
	}
	return dst
}
