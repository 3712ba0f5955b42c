package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// colours can be told apart by readers who cannot tell red from green.
var colours = map[string]string{
	"grantfs": "#d55e00", "sandbox": "#882255", "ws": "#cc79a7", "http": "#332288", "disk": "#999999", "copy": "#000000",
	"cli": "#aa4499", "container": "#555555", "client": "#999933", "geesefs": "#0072b2", "juicefs": "#009e73", "rclone": "#56b4e9", "s3fs": "#e69f00",
}

// chart draws a line for each row, with a mark for each peer's time on a logarithmic scale.
func chart(peers []peer, table []*comparison) string {
	const (
		decade, top, step = 96, 44, 26
		least, most       = -3, 2 // powers of ten
	)
	left := 10 + 76*len(peers) - (most-least)*decade // room for the legend, and for each title
	for _, c := range table {
		left = max(left, 20+13*len(c.title)/2)
	}
	right := left + (most-least)*decade
	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	x := func(seconds float64) float64 {
		return float64(left) + decade*(min(max(math.Log10(seconds), least), most)-least)
	}
	// mark draws a dot, or an arrowhead for a peer that was stopped. Peers are staggered, so that equal times hide nothing.
	mark := func(p peer, x, y float64, beyond bool) {
		switch {
		case beyond:
			put(`<path d="M%.1f %.1fl9 4.5l-9 4.5z" fill="%s"/>`, x, y-4.5, colours[p.name])
		case p.ours:
			put(`<path d="M%.1f %.1fl7 7l-7 7l-7 -7z" fill="%s"/>`, x, y-7, colours[p.name])
		default:
			put(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, x, y, colours[p.name])
		}
	}

	bottom := top + step*len(table)
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`, right+30, bottom+48)
	put(`<title>The time that each peer takes for each kind of work</title>`)
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	for i, p := range peers {
		at := right - 76*(len(peers)-i)
		mark(p, float64(at), 20, false)
		put(`<text x="%d" y="24">%s</text>`, at+11, p.name)
	}
	for i, c := range table {
		if i%2 == 0 {
			put(`<rect y="%d" width="100%%" height="%d" fill="#f4f4f4"/>`, top+i*step, step)
		}
		put(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-14, top+i*step+17, html.EscapeString(strings.ReplaceAll(c.title, "`", "")))
	}
	for i, label := range []string{"≤ 1 ms", "10 ms", "0.1 s", "1 s", "10 s", "100 s"} {
		put(`<path d="M%d %dV%d" stroke="#ccc"/>`, left+i*decade, top, bottom)
		put(`<text x="%d" y="%d" text-anchor="middle">%s</text>`, left+i*decade, bottom+16, label)
	}
	put(`<text x="%d" y="%d" text-anchor="end">Left is faster. An arrowhead marks a peer that was stopped there.</text>`, right, bottom+38)
	for i, c := range table {
		for j, o := range c.outcomes {
			if !o.failed {
				y := float64(top+i*step+step/2) + 2.5*float64((j+1)/2*(1-j%2*2))
				mark(o.peer, x(o.seconds()), y, o.over())
			}
		}
	}
	put(`</svg>`)
	return svg.String()
}
