// Package codec holds the encodings in which a cache stores its values.
package codec

import (
	"bytes"
	"encoding/gob"

	json "github.com/goccy/go-json"
)

// MaxSize is the size in bytes of the largest encoded value that a cache stores.
const MaxSize = 32 << 20

// Codec turns values into bytes and back. It must be safe for concurrent use.
type Codec interface {
	// Name identifies the encoding. An entry stored under another name is a
	// miss, so change the name whenever old bytes would be misread.
	Name() string
	// Marshal encodes v, a value of the cache's value type.
	Marshal(v any) ([]byte, error)
	// Unmarshal decodes into v, a pointer to a zero value of that type. It may
	// keep or change data.
	Unmarshal(data []byte, v any) error
}

// JSON returns the default encoding, which follows the rules of encoding/json.
// Passing it to WithCodec turns off the checks for content that JSON loses.
func JSON() Codec { return jsonCodec{} }

type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

// Gob returns encoding/gob. It keeps NaN and arbitrary bytes in strings, but
// drops unexported fields, turns empty slices and pointers to zero into nil, and
// is much slower than [JSON] on small values.
func Gob() Codec { return gobCodec{} }

type gobCodec struct{}

func (gobCodec) Name() string { return "gob" }

func (gobCodec) Marshal(v any) ([]byte, error) {
	var buf bytes.Buffer
	err := gob.NewEncoder(&buf).Encode(v)
	return buf.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}
