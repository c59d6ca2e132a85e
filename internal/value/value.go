// Package value encodes cached values without losing content in silence, and
// tells whether bytes written for another version of a type can be trusted.
package value

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	json "github.com/goccy/go-json"

	"github.com/cacheguard/cacheguard/codec"
	"github.com/cacheguard/cacheguard/internal/task"
)

var errOtherType = errors.New("written for another type or codec")

// Codec encodes values of type V.
type Codec[V any] struct {
	custom  codec.Codec // nil for JSON
	shape   *shape
	checked bool

	print    string // the fingerprint of the type and the encoding
	optional string // see [Codec.Print]
}

// New returns a Codec that uses c. If c is nil it uses JSON, and refuses types
// and values of which JSON would lose a part.
func New[V any](c codec.Codec) (*Codec[V], error) {
	t := reflect.TypeFor[V]()
	if c != nil && c != codec.JSON() {
		return &Codec[V]{custom: c, print: customPrint(c.Name(), t)}, nil
	}
	s, err := shapeOf(t)
	if err != nil && c == nil {
		return nil, err
	}
	return &Codec[V]{shape: s, checked: c == nil, print: jsonPrint(s), optional: optionalPrints(s)}, nil
}

// Print returns the fingerprint to store with a payload, given that of the entry which
// it replaces, if any. Where versions of the type have met it also lists the fields that JSON
// may omit, so that the other version can tell "empty" from "unknown to the
// writer" and the two settle on one entry.
func (c *Codec[V]) Print(replaces string) string {
	if replaces != "" && replaces != c.print {
		return c.print + c.optional
	}
	return c.print
}

// Encode returns the payload for v and the value that it decodes to.
func (c *Codec[V]) Encode(v V) (payload string, decoded V, err error) {
	if payload, err = c.marshal(&v); err != nil {
		return "", decoded, err
	}
	if len(payload) > codec.MaxSize {
		return "", decoded, fmt.Errorf("%d bytes is over the limit of 32 MiB", len(payload))
	}
	if decoded, err = c.Decode(c.print, payload); err != nil {
		return "", decoded, fmt.Errorf("it does not decode again: %w", err)
	}
	return payload, decoded, nil
}

func (c *Codec[V]) marshal(v *V) (_ string, err error) {
	defer task.Recover(&err)
	if c.custom != nil {
		data, err := c.custom.Marshal(*v)
		return string(data), err // a copy, as the bytes may be the value's own
	}
	// Through the pointer, so that marshalers with pointer receivers are used.
	data, err := json.MarshalWithOption(v, json.DisableHTMLEscape())
	if err == nil && c.checked {
		err = c.shape.survives(reflect.ValueOf(v).Elem())
	}
	return unsafe.String(unsafe.SliceData(data), len(data)), err //nolint:gosec // nobody else has the bytes
}

// Decode returns a new value from a payload that was stored with the given fingerprint.
func (c *Codec[V]) Decode(fingerprint, payload string) (v V, err error) {
	if !strings.HasPrefix(fingerprint, c.print) && (c.custom != nil || !c.shape.coveredBy(fingerprint, payload)) {
		return v, errOtherType
	}
	if c.custom != nil {
		return c.decodeCustom(payload)
	}
	// The decoder works on a copy of its input, and only the strings that it
	// returns point into the original, so nothing can write to these bytes.
	data := unsafe.Slice(unsafe.StringData(payload), len(payload)) //nolint:gosec // see above
	defer task.Recover(&err)
	err = json.UnmarshalOf(data, &v, noCopy...)
	return v, err
}

var noCopy = []json.DecodeOptionFunc{json.DecodeNoCopyString()}

func (c *Codec[V]) decodeCustom(payload string) (v V, err error) {
	defer task.Recover(&err)
	err = c.custom.Unmarshal([]byte(payload), &v)
	return v, err
}
