package main

import (
	"fmt"
	"math"
	"strings"
)

const chartHeight = 5 // lines

// eighths draws the part of a bar that falls within one line.
var eighths = []rune(" ▁▂▃▄▅▆▇█")

// charts draws both replays of an act side by side, on one scale.
func (s screen) charts(o outcome) {
	top := max(1, o.plain.peakPerSecond(), o.guarded.peakPerSecond())
	left := s.chart(plainSide, o.plain, top, o.act)
	right := s.chart(guardedSide, o.guarded, top, o.act)
	for i := range left {
		var label string
		switch i {
		case 1:
			label = comma(top) + "/s"
		case 1 + chartHeight:
			label = "0"
		}
		s.printf("%s %s   %s\n", s.paint(dim, fmt.Sprintf("%10s", label)), left[i], strings.TrimRight(right[i], " "))
	}
}

// chart returns lines of equal width: a caption, the bars, and the time axis.
func (s screen) chart(side side, r result, top int, act act) []string {
	queries := comma(r.queries) + " queries"
	if r.queries == 1 {
		queries = "1 query"
	}
	lines := []string{s.paint(side.colour, fmt.Sprintf(" %-*s", slots, side.name+": "+queries))}

	for line := chartHeight - 1; line >= 0; line-- {
		var bars []rune
		for _, rate := range r.perSecond {
			// Rounding up keeps even a single query visible.
			height := int(math.Ceil(float64(rate*chartHeight*8) / float64(top)))
			bars = append(bars, eighths[min(max(height-line*8, 0), 8)])
		}
		lines = append(lines, s.paint(dim, "│")+s.paint(side.colour, string(bars)))
	}
	return append(lines,
		s.paint(dim, "└"+timeAxis(act)),
		s.paint(dim, fmt.Sprintf("0%*v", slots, act.length)))
}

// timeAxis is broken while Redis is away.
func timeAxis(act act) string {
	slot := act.length / slots
	from, to := int(act.outage.from/slot), int((act.outage.to+slot-1)/slot)
	return strings.Repeat("─", from) + strings.Repeat("×", to-from) + strings.Repeat("─", slots-to)
}
