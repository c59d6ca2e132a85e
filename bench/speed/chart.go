package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"os"
	"slices"
	"strings"
)

//go:embed chart.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The chart is two columns of panels, one for each row, each on its own scale.
const (
	chartMargin = 24
	chartHeader = 92
	panelWidth  = 456
	panelExtra  = 40 // its title, and the gap below
	barPitch    = 19
	barLongest  = 210
)

type chartPanel struct {
	X, Y  int
	Title string
	Bars  []chartBar
}

type chartBar struct {
	Y                  int
	Name, Class, Label string
	Median, Low, High  int
}

func writeChart(path, title, method string, outcomes []outcome) error {
	var panels []chartPanel
	y := chartHeader
	for pair := range slices.Chunk(outcomes, 2) {
		bars := 0
		for column, o := range pair {
			panels = append(panels, chartPanel{chartMargin + column*panelWidth, y, strings.ReplaceAll(o.name, "`", ""), o.bars()})
			bars = max(bars, len(o.series))
		}
		y += panelExtra + bars*barPitch
	}
	var svg bytes.Buffer
	err := chartTemplate.Execute(&svg, map[string]any{
		"Width": 2 * (chartMargin + panelWidth), "Height": y, "Title": title, "Method": method, "Panels": panels,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o600)
}

func (o outcome) bars() []chartBar {
	fastest := 0.0
	for _, s := range o.series {
		fastest = max(fastest, slices.Max(s.rates()))
	}
	length := func(rate float64) int { return max(1, int(barLongest*rate/fastest)) }
	bars := make([]chartBar, len(o.series))
	for i, s := range o.series {
		class := "peer"
		if i == 0 {
			class = "ours"
		} else if s.tuned {
			class = "tuned"
		}
		bars[i] = chartBar{
			Y: i * barPitch, Name: s.name, Class: class, Label: o.format(s.rate()),
			Median: length(s.rate()), Low: length(slices.Min(s.rates())), High: length(slices.Max(s.rates())),
		}
	}
	return bars
}
