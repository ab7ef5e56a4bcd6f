package results

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// Panel is one measure of some scenarios.
type Panel struct {
	Title     string
	Measure   Measure
	Scenarios []string
}

// Bar is how a contender is drawn.
type Bar struct{ Contender, Colour string }

const (
	columnWidth = 480
	margin      = 16
	barsLeft    = 215
	barsWidth   = 195
	lineHeight  = 15
)

// Chart draws columns of panels as SVG. Each scenario has a scale of its own, from 0:
// the bars compare contenders, and the labels scenarios.
func (set Set) Chart(columns [][]Panel, bars []Bar) string {
	var body strings.Builder
	height := 0
	for i, column := range columns {
		y := margin
		for _, panel := range column {
			y = set.drawPanel(&body, panel, bars, margin+i*columnWidth, y)
		}
		height = max(height, y)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="11" fill="#222">
<title>Benchmark results</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s<text x="%d" y="%d" fill="#666">Bars are medians; lines span the least and the greatest run. Each scenario has its own scale.</text>
</svg>
`, len(columns)*columnWidth+margin, height+2*margin, body.String(), margin, height+margin)
}

// drawPanel returns where the next one starts.
func (set Set) drawPanel(svg *strings.Builder, panel Panel, bars []Bar, x, y int) int {
	text := func(x int, attributes, content string) {
		fmt.Fprintf(svg, `<text x="%d" y="%d"%s>%s</text>`+"\n", x, y+10, attributes, html.EscapeString(content))
	}
	top := y
	for _, scenario := range panel.Scenarios {
		series := func(b Bar) Series { return set.Get(Key{scenario, b.Contender, panel.Measure}) }
		measured := slices.DeleteFunc(slices.Clone(bars), func(b Bar) bool { return len(series(b).Values) == 0 })
		if len(measured) == 0 {
			continue
		}
		if y == top {
			text(x, ` font-size="13" font-weight="bold"`, panel.Title)
			y += lineHeight + 8
		}
		widest := 1e-9
		for _, b := range measured {
			widest = max(widest, slices.Max(series(b).Values))
		}
		at := func(v float64) int { return x + barsLeft + max(1, int(v/widest*barsWidth)) }
		text(x, ` font-weight="bold"`, scenario)
		for _, b := range measured {
			median, least, most := series(b).Spread()
			text(x+barsLeft-6, ` text-anchor="end"`, b.Contender)
			fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="12" fill="%s"/><path d="M%d %dH%d" stroke="#222"/>`+"\n",
				x+barsLeft, y, at(median)-x-barsLeft, b.Colour, at(least), y+6, at(most))
			text(at(most)+5, "", Number(median))
			y += lineHeight
		}
		y += 7
	}
	if y > top {
		y += margin
	}
	return y
}
