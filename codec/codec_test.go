package codec_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/codec"
)

type article struct {
	Title     string
	Published time.Time
	Votes     map[string]int
}

// verbatim lets a test choose the bytes that Compressed sees.
type verbatim struct{}

func (verbatim) Name() string                  { return "verbatim" }
func (verbatim) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (verbatim) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = data
	return nil
}

func roundTrip[V any](t *testing.T, writer, reader codec.Codec, v V) (data []byte) {
	t.Helper()
	data, err := writer.Marshal(v)
	require.NoError(t, err)
	var got V
	require.NoError(t, reader.Unmarshal(bytes.Clone(data), &got))
	assert.Equal(t, v, got)
	return data
}

func TestEachCodecRoundTripsAndRejectsTruncatedData(t *testing.T) {
	t.Parallel()
	v := article{strings.Repeat("tea ", 100), time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), map[string]int{"up": 3}}
	// The names are part of the stored fingerprint.
	for name, c := range map[string]codec.Codec{
		"json": codec.JSON(), "gob": codec.Gob(), "json+zstd": codec.Compressed(codec.JSON(), 0), "gob+zstd": codec.Compressed(codec.Gob(), math.MaxInt),
	} {
		assert.Equal(t, name, c.Name())
		data := roundTrip(t, c, c, v)
		roundTrip(t, c, c, &v)
		for cut := range data {
			assert.Error(t, c.Unmarshal(bytes.Clone(data[:cut]), new(article)), "%s cut at %d", name, cut)
		}
		_, err := c.Marshal(make(chan int))
		assert.Error(t, err, name)
	}
}

func TestGobKeepsWhatJSONCannot(t *testing.T) {
	t.Parallel()
	roundTrip(t, codec.Gob(), codec.Gob(), map[float64]string{math.Inf(1): "caf\xe9"})
}

func TestCompressedPacksOnlyWhatIsLargeAndShrinks(t *testing.T) {
	t.Parallel()
	c, noise := codec.Compressed(verbatim{}, 1000), make([]byte, 2000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	assert.Len(t, roundTrip(t, c, c, make([]byte, 999)), 1000)
	assert.Len(t, roundTrip(t, c, c, noise), 2001)
	assert.Less(t, len(roundTrip(t, c, c, make([]byte, 1000))), 100)
}

func TestChangingMinBytesKeepsDataReadable(t *testing.T) {
	t.Parallel()
	always, never := codec.Compressed(codec.JSON(), 0), codec.Compressed(codec.JSON(), math.MaxInt)
	roundTrip(t, always, never, strings.Repeat("z", 500))
	roundTrip(t, never, always, strings.Repeat("z", 500))
}

func TestCompressedOpensLiteralData(t *testing.T) {
	t.Parallel()
	// The second is a Zstandard frame of one block that repeats a byte five times.
	for _, data := range []string{"=77777", "z\x28\xb5\x2f\xfd\x20\x05\x2b\x00\x007"} {
		var n int
		require.NoError(t, codec.Compressed(codec.JSON(), 0).Unmarshal([]byte(data), &n))
		assert.Equal(t, 77777, n)
	}
	assert.ErrorContains(t, codec.Compressed(codec.JSON(), 0).Unmarshal([]byte("77777"), new(int)), "not written by Compressed")
}

func TestNothingDecompressesPastTheLimit(t *testing.T) {
	t.Parallel()
	c, zeros := codec.Compressed(verbatim{}, 0), make([]byte, codec.MaxSize+1)
	_, err := c.Marshal(zeros)
	assert.ErrorContains(t, err, "32 MiB")

	largest, err := c.Marshal(zeros[1:])
	require.NoError(t, err)
	var got []byte
	require.NoError(t, c.Unmarshal(largest, &got))
	assert.True(t, bytes.Equal(zeros[1:], got))

	// A stream does not declare its size, and frames can follow each other.
	stream := bytes.NewBufferString("z")
	w, err := zstd.NewWriter(stream, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	_, err = w.Write(zeros)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	assert.ErrorIs(t, c.Unmarshal(stream.Bytes(), &got), zstd.ErrDecoderSizeExceeded)
	assert.ErrorIs(t, c.Unmarshal(append(largest, largest[1:]...), &got), zstd.ErrDecoderSizeExceeded)
}
