// Command plot turns the output of BenchmarkPacking, on its standard input, into the manual's SVG.
package main

import (
	"fmt"
	"html"
	"io"
	"log"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
)

const (
	width, rowHeight = 760, 30
	left, right, top = 200, 740, 70
	least, most      = 0.25, 16.0
)

// Each has a shape as well as a colour.
var series = []struct{ metric, label, colour, shape string }{
	{"fracgpu", "fracgpu", "#0072b2", "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0"},
	{"pool", "one shapeless pool (the limit)", "#009e73", "M0-6L6 0L0 6L-6 0z"},
	{"balanced", "fixed all-balanced", "#e69f00", "M0-6L6 5H-6z"},
	{"whole", "a whole card each", "#cc79a7", "M-5-5h10v10h-10z"},
}

func x(ratio float64) float64 {
	return left + (right-left)*math.Log(ratio/least)/math.Log(most/least)
}

func text(x, y float64, anchor, words string) {
	fmt.Printf(`<text x="%.0f" y="%.0f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
}

func mark(x, y float64, colour, shape string) {
	fmt.Printf(`<path transform="translate(%.1f %.0f)" fill="%s" d="%s"/>`+"\n", x, y, colour, shape)
}

func main() {
	input, err := io.ReadAll(os.Stdin)
	rows := regexp.MustCompile(`(?m)^BenchmarkPacking/(\S+?)(?:-\d+)?\s(.*)`).FindAllStringSubmatch(string(input), -1)
	if err != nil || len(rows) == 0 {
		log.Fatalf("the input has no results of BenchmarkPacking (%v)", err)
	}
	bottom := float64(top + rowHeight*len(rows))
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" font-family="sans-serif" font-size="13">`+"\n", width, bottom+50)
	fmt.Println(`<rect width="100%" height="100%" fill="#fff"/>`)
	text(12, 22, "start", "Memory slices refused, as a ratio to first-fit. Lower is better.")
	at := 20.0
	for _, s := range series {
		mark(at, 46, s.colour, s.shape)
		text(at+12, 50, "start", s.label)
		at += 50 + 7*float64(len(s.label))
	}
	for ratio := least; ratio <= most; ratio *= 2 {
		colour, label := "#ddd", fmt.Sprint(ratio)
		if ratio == 1 {
			colour, label = "#000", "1 (first-fit)"
		}
		fmt.Printf(`<path stroke="%s" d="M%.1f %dV%.0f"/>`+"\n", colour, x(ratio), top, bottom)
		text(x(ratio), bottom+20, "middle", label)
	}
	for i, row := range rows {
		y := top + rowHeight*(float64(i)+0.5)
		text(left-14, y+4, "end", strings.NewReplacer("mix=", "", "/load=", " at ").Replace(row[1]))
		for _, s := range series {
			found := regexp.MustCompile(`([\d.]+) ` + s.metric + `(\s|$)`).FindStringSubmatch(row[2])
			if found == nil {
				log.Fatalf("%s has no figure for %s", row[1], s.metric)
			}
			ratio, _ := strconv.ParseFloat(found[1], 64)
			mark(x(ratio), y, s.colour, s.shape)
		}
	}
	fmt.Println("</svg>")
}
