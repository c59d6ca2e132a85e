package store_test

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/notice"
	"github.com/cacheguard/cacheguard/internal/redistest"
	"github.com/cacheguard/cacheguard/internal/store"
)

// The positions and the bitmap are a stored format. If an upgrade of the Bloom library
// moved them, instances of two releases would hide each other's rows.

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

const filterKey = "cg:product#bloom{product}"

var small = store.Geometry{Bits: 128, Hashes: 3}

// smallBitmap holds cg:product:1 at the positions below: every bit is 1 but those,
// counted from the high bit of the first byte as Redis does.
const smallBitmap = "\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xdf\xff\xff\xdf\xff\xff"

func TestBloomPositionsArePinned(t *testing.T) {
	t.Parallel()
	assert.Equal(t, []uint64{106, 63, 82}, small.Positions("cg:product:1"))
	assert.Equal(t, []uint64{2189690852, 3069495352, 1806177780, 2120491204, 2195642196},
		store.Geometry{Bits: 4_000_000_000, Hashes: 5}.Positions("cg:product:a key of more than 16 bytes, é"))
}

func filterOn(t *testing.T, server *redistest.Server) *store.Filter {
	t.Helper()
	conn := store.Connect(server.Client(), store.NewNames("cg", "product"), 10*time.Second, notice.New(slog.New(slog.DiscardHandler)))
	t.Cleanup(conn.Close)
	return store.NewFilter(conn)
}

func TestABuiltFilterKeepsItsLayout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	build, err := filterOn(t, server).Build(t.Context(), small, "")
	require.NoError(t, err)
	defer build.End()
	require.NoError(t, build.Commit(t.Context(), bloom.New(small.Bits, small.Hashes).AddString("cg:product:1"), 1, time.Hour))

	require.Equal(t, []string{filterKey}, server.Keys())
	stored := server.Client().Get(t.Context(), filterKey).Val()
	assert.Regexp(t, `^cgb1\|0000000128\|03\|\w{16}\|000000000001\|\d{13}\|0000000003\| {6}$`, stored[:80])
	assert.Equal(t, smallBitmap, stored[80:])
}

func TestALiteralFilterStillOpens(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const header = "cgb1|0000000128|03|ABCDEFGHIJKLMNOP|000000000001|1700000000000|0000000003|      "
	require.NoError(t, server.Client().Set(t.Context(), filterKey, header+smallBitmap, time.Hour).Err())
	filter := filterOn(t, server)

	state, err := filter.State(t.Context())
	require.NoError(t, err)
	assert.EqualExportedValues(t, store.FilterState{Geometry: small, Generation: "ABCDEFGHIJKLMNOP", Keys: 1, Set: 3, Age: state.Age}, state)
	copied, err := filter.Copy(t.Context(), state)
	require.NoError(t, err)
	assert.True(t, copied.TestString("cg:product:1"))
	assert.False(t, copied.TestString("cg:product:2"))

	unset := make([]bool, 4)
	require.NoError(t, filter.Unset(t.Context(), small.String(), append(small.Positions("cg:product:1"), 0), unset))
	assert.Equal(t, []bool{false, false, false, true}, unset)
}
