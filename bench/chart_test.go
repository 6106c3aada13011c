package bench

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
)

var chartFile = flag.String("chart", "", "file to which TestChart writes its SVG")

// panel is one plot of the chart: a count over time.
type panel struct {
	title  string
	left   float64
	ticks  []float64
	scale  func(count float64) float64 // to a height from 0 to 1
	events func(result) []float64
}

const (
	chartSpan               = 600.0 // seconds
	plotTop                 = 70.0
	plotWidth, plotHeight   = 370.0, 230.0
	chartWidth, chartHeight = 920, 400
)

func (p panel) x(t float64) float64     { return p.left + plotWidth*t/chartSpan }
func (p panel) y(count float64) float64 { return plotTop + plotHeight*(1-p.scale(count)) }

func (p panel) axes(svg *strings.Builder) {
	fmt.Fprintf(svg, `<text x="%g" y="%g" font-weight="bold">%s</text>`+"\n", p.left, plotTop-14, p.title)
	for _, n := range p.ticks {
		fmt.Fprintf(svg, `<path d="M%g %.1fh%g" stroke="#ddd"/><text x="%g" y="%.1f" text-anchor="end">%g</text>`+"\n",
			p.left, p.y(n), plotWidth, p.left-6, p.y(n)+4, n)
	}
	for t := 0.0; t <= chartSpan; t += 120 {
		fmt.Fprintf(svg, `<text x="%.1f" y="%g" text-anchor="middle">%g min</text>`+"\n", p.x(t), plotTop+plotHeight+18, t/60)
	}
}

func (p panel) plot(svg *strings.Builder, r result, style string) {
	var points []string
	for t := 0.0; t <= chartSpan; t += 2 {
		count, _ := slices.BinarySearch(p.events(r), t)
		points = append(points, fmt.Sprintf("%.1f,%.1f", p.x(t), p.y(float64(count))))
	}
	fmt.Fprintf(svg, `<polyline points="%s" fill="none" %s/>`+"\n", strings.Join(points, " "), style)
}

func TestChart(t *testing.T) {
	if *chartFile == "" {
		t.Skip("run by make chart")
	}
	bucketRow := peerRows[0]
	c := rowNamed(bucketRow.name)
	panels := []panel{
		{"Objects done", 60, []float64{0, 125, 250, 375}, func(n float64) float64 { return n / float64(len(c.Objects)) },
			func(r result) []float64 { return r.done }},
		{"429s so far (log scale)", 515, []float64{0, 10, 100, 1000, 10000}, func(n float64) float64 { return math.Log1p(n) / math.Log1p(40000) },
			func(r result) []float64 { return r.refused }},
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="60" y="26" font-size="16">375 objects, 3 requests each, on a registry that allows 10 requests a second</text>
`, chartWidth, chartHeight)
	for _, p := range panels {
		p.axes(&svg)
	}
	ours := setUp{"reconcile-throttle, no options", library[0].options}
	styles := []string{`"#0072b2" stroke-width="3.5"`, `"#d55e00"`, `"#e69f00"`, `"#cc79a7"`, `"#009e73"`, `"#56b4e9"`, `"#222" stroke-dasharray="4 4"`}
	for i, s := range append([]setUp{ours}, bucketRow.peers()...) {
		r, style := play(c, s, 0, chartSpan), "stroke="+styles[i]
		if i > 0 {
			style += ` stroke-width="1.6"`
		}
		for _, p := range panels {
			p.plot(&svg, r, style)
		}
		x, y := 60+i%4*230, 350+i/4*24
		fmt.Fprintf(&svg, `<path d="M%d %dh26" %s/><text x="%d" y="%d">%s</text>`+"\n", x, y, style, x+32, y+4, s.name)
	}
	if err := os.WriteFile(*chartFile, []byte(svg.String()+"</svg>\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}
