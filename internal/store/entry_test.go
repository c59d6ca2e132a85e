package store

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	someNow = 1_800_000_000_000
	// The checksum is CRC-32C's published check value.
	someBody = "v|60000|jtype|e3069283|123456789"
)

func TestParseEntryReadsEachField(t *testing.T) {
	t.Parallel()
	body := Body{Kind: Value, Type: "jtype", Payload: "123456789", TTL: time.Minute}
	for text, want := range map[string]Entry{
		"cg1||1800000005000|0|0||0||" + someBody:                     {Body: body, Version: "1800000005000", Left: 5 * time.Second},
		"cg1||1799999999000|9000|0|T.1|1800000000001|qw|" + someBody: {Body: body, Version: "1799999999000", Left: -time.Second, Keep: 9 * time.Second, Lease: "T.1"},
		"cg1||1799999999000|-1|0|T.1|1800000000000||" + someBody:     {Body: body, Version: "1799999999000", Left: -time.Second, Keep: Forever},
		"cg1||1800000005000|0|1800000005000||0||n|1000||0|":          {Body: Body{Kind: Null, TTL: time.Second}, Version: "1800000005000", Left: 5 * time.Second, Capped: true},
		"cg1||1800000005000|0|0||0||" + someBody + "0":               {Version: "1800000005000", Left: 5 * time.Second},
		"cg1||0|0|0|T.1|1800000003500||":                             {Lease: "T.1"},
		"cg1|stamp|1800000005000|0|0||0||" + someBody:                {},
		"cg2||1800000005000|0|0||0||" + someBody:                     {},
		"cg1||9999999999999|0|0||0||" + someBody:                     {},
	} {
		got, judged := parseEntry(text, "", someNow)
		assert.True(t, judged, text)
		assert.Equal(t, want, got, text)
	}
}

func TestOnlyAKeyThatEndsWithItsFreshnessIsJudgedWithoutTheClock(t *testing.T) {
	t.Parallel()
	for control, want := range map[string]bool{
		"cg1||5000|0|0||0||": true, "cg1||5000|0|5000||0||": true,
		"cg1||5000|1|0||0||": false, "cg1||5000|-1|0||0||": false, "cg1||5000|0|5001||0||": false, "cg1||5000|0|0|T.1|9000||": false,
	} {
		_, judged := parseEntry(control+someBody, "", 0)
		assert.Equal(t, want, judged, control)
	}
}

func FuzzParseEntry(f *testing.F) {
	for _, text := range []string{
		"", "cg1|", strings.Repeat("|", 12), "\x00\xff", "cg1||0|0|0|T.1|1800000003500|w|", "cg1||1800000005000|0|0||0||n|1000||0|",
		"cg1||1800000005000|0|0||0||" + someBody, "cg1||1|-1|2|T.1|3|q|" + someBody, "cg1||99999999999999999999|-2|0||0||v|||",
	} {
		f.Add(text, uint16(len(text)))
	}
	f.Fuzz(func(t *testing.T, text string, at uint16) {
		// Whatever is accepted is a body that a writer could have made.
		for _, now := range []int64{0, someNow} {
			e, judged := parseEntry(text, "", now)
			require.True(t, judged || now == 0)
			if e.Kind != Nothing {
				require.Contains(t, []Kind{Value, Null}, e.Kind)
				require.True(t, strings.HasSuffix(text, "|"+e.Payload))
				require.NotEmpty(t, e.Version)
				require.GreaterOrEqual(t, min(e.TTL, e.Keep), time.Duration(0))
				var again Body
				again.read(&header{rest: e.encode()})
				require.Equal(t, e.Body, again)
			}
		}

		// Any payload comes back, and none does with a bit flipped.
		body := Body{Kind: Value, Type: "jtype", Payload: text, TTL: duration(int64(at))}
		stored := []byte("cg1||1800000005000|0|0||0||" + body.encode())
		e, _ := parseEntry(string(stored), "", someNow)
		require.Equal(t, body, e.Body)
		if text != "" {
			stored[len(stored)-1-int(at)%len(text)] ^= 1 << (at % 8)
			e, _ = parseEntry(string(stored), "", someNow)
			require.Equal(t, Nothing, e.Kind)
		}
	})
}
