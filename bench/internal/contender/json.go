package contender

import (
	"unsafe"

	"github.com/goccy/go-json"
)

// Decode is the fastest way to decode a reply: the value's strings point into
// the reply, and the value itself stays on the stack.
func Decode[V any](reply string) (V, error) {
	var value V
	data := unsafe.Slice(unsafe.StringData(reply), len(reply))
	err := json.UnmarshalOf(data, &value, json.DecodeNoCopyString())
	return value, err
}
