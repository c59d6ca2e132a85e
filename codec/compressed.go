package codec

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// The first byte of an encoding says how the rest is stored.
const (
	plain  = '='
	packed = 'z'
)

var (
	packer   = sync.OnceValues(func() (*zstd.Encoder, error) { return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest)) })
	unpacker = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxSize), zstd.WithDecoderConcurrency(0))
	})
)

// Compressed returns c with Zstandard compression of encodings that have at
// least minBytes. [MaxSize] applies to the size before compression. Changing
// minBytes keeps stored entries readable.
func Compressed(c Codec, minBytes int) Codec {
	if c == nil {
		return nil // for New to refuse by name
	}
	return compressed{inner: c, minBytes: minBytes}
}

type compressed struct {
	inner    Codec
	minBytes int
}

func (c compressed) Name() string { return c.inner.Name() + "+zstd" }

func (c compressed) Marshal(v any) ([]byte, error) {
	data, err := c.inner.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(data) > MaxSize {
		return nil, fmt.Errorf("codec: %d bytes before compression is over the limit of 32 MiB", len(data))
	}
	if len(data) >= c.minBytes {
		encoder, err := packer()
		if err != nil {
			return nil, err
		}
		if out := encoder.EncodeAll(data, []byte{packed}); len(out) <= len(data) {
			return out, nil
		}
	}
	return append([]byte{plain}, data...), nil
}

func (c compressed) Unmarshal(data []byte, v any) error {
	if len(data) == 0 || data[0] != plain && data[0] != packed {
		return errors.New("codec: the data was not written by Compressed")
	}
	if data[0] == plain {
		return c.inner.Unmarshal(data[1:], v)
	}
	decoder, err := unpacker()
	if err != nil {
		return err
	}
	if data, err = decoder.DecodeAll(data[1:], nil); err != nil {
		return fmt.Errorf("codec: decompressing: %w", err)
	}
	return c.inner.Unmarshal(data, v)
}
