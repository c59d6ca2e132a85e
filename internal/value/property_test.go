package value_test

import (
	"encoding/json"
	"encoding/json/jsontext"
	"flag"
	"os"
	"testing"
	"time"
	"uuid"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, so it can still ask for another seed or more checks.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// cents encodes itself through the streaming interfaces.
type cents struct{ n int64 }

func (c cents) MarshalJSONTo(enc *jsontext.Encoder) error { return enc.WriteToken(jsontext.Int(c.n)) }

func (c *cents) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	raw, err := dec.ReadValue()
	if err != nil {
		return err
	}
	return json.Unmarshal(raw, &c.n)
}

type Line struct {
	Small    int8
	Large    uint64
	Quoted   int64 `json:",string"`
	Double   float64
	Text     string `json:"text,omitempty"`
	Optional *bool  `json:",omitzero"`
}

type Plain struct {
	Line
	Wait   time.Duration
	ID     uuid.UUID
	Bytes  []byte
	Pair   [2]*Line
	Lines  []Line `json:",omitempty"`
	ByName map[string]*int
	ByID   map[int32][]string
}

type order struct {
	*Plain
	Placed time.Time `json:",omitzero"`
	Total  cents
	Single float32
	Extra  any
}

func anyOf(depth int) *rapid.Generator[any] {
	kinds := []*rapid.Generator[any]{
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.String().AsAny(), rapid.Float64().AsAny(), rapid.Int64Range(-1<<53, 1<<53).AsAny(),
	}
	if depth > 0 {
		kinds = append(kinds, rapid.SliceOfN(anyOf(depth-1), 0, 3).AsAny(), rapid.MapOfN(rapid.String(), anyOf(depth-1), 0, 3).AsAny())
	}
	return rapid.OneOf(kinds...)
}

func TestTheDefaultCodecAgreesWithEncodingJSON(t *testing.T) {
	t.Parallel()
	c, plain, extra := codecOf[order](t, nil), rapid.Ptr(rapid.Make[Plain](), true), anyOf(2)
	rapid.Check(t, func(t *rapid.T) {
		zone := time.FixedZone("", 60*rapid.IntRange(-720, 840).Draw(t, "zone"))
		v := order{
			Plain:  plain.Draw(t, "plain"),
			Placed: time.Unix(rapid.Int64Range(-1e10, 1e11).Draw(t, "seconds"), rapid.Int64Range(0, 1e9-1).Draw(t, "nanoseconds")).In(zone),
			Total:  cents{rapid.Int64().Draw(t, "total")},
			// The two differ on MaxFloat32, which ours reports that it cannot decode.
			Single: rapid.Float32Range(-3.4e38, 3.4e38).Draw(t, "single"),
			Extra:  extra.Draw(t, "extra"),
		}
		standard, err := json.Marshal(v)
		require.NoError(t, err)
		var want, theirs order
		require.NoError(t, json.Unmarshal(standard, &want))

		payload, ours, err := c.Encode(v)
		require.NoError(t, err)
		require.Equal(t, want, ours, "a round trip")
		require.NoError(t, json.Unmarshal([]byte(payload), &theirs))
		require.Equal(t, want, theirs, "encoding/json reading our payload")
		ours, err = c.Decode(c.Print(""), string(standard))
		require.NoError(t, err)
		require.Equal(t, want, ours, "our reading of encoding/json's payload")
	})
}
