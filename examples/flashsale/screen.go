package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// A colour is an ANSI text attribute. Nothing is said by colour alone.
type colour string

const (
	bold  colour = "1"
	dim   colour = "2"
	red   colour = "31"
	green colour = "32"
)

// screen writes the report, 80 columns wide. Without its flags that is plain text.
type screen struct {
	io.Writer
	live     bool // a line can be redrawn
	coloured bool
}

func newScreen(f *os.File) screen {
	live := term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
	return screen{f, live, live && os.Getenv("NO_COLOR") == ""}
}

func (s screen) printf(format string, args ...any) { fmt.Fprintf(s, format, args...) }

func (s screen) paint(c colour, text string) string {
	if !s.coloured {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func (s screen) intro(redis *server) {
	s.printf("%s\n\n", s.paint(bold, "A flash sale goes wrong in four acts"))
	s.printf("  Shop      %d app instances, %d products\n", instances, catalogueSize)
	s.printf("  Database  SQLite, %d connections\n", poolSize)
	s.printf("  Cache     %v\n\n", redis)
	s.printf("  Each act is played twice with the same requests: behind plain cache-aside,\n")
	s.printf("  then behind cacheguard. The charts show database queries a second.\n")
}

func (s screen) heading(number int, act act) {
	s.printf("\n%s  %s\n", s.paint(bold, fmt.Sprintf("Act %d: %s", number, act.title)),
		s.paint(dim, "("+comma(act.rate)+" requests a second)"))
	s.printf("  %s\n", act.story)
	for line := range strings.SplitSeq(act.answer, "\n") {
		s.printf("  %s\n", s.paint(green, line))
	}
	s.printf("\n")
}

// progress shows a bar for a replay until it is stopped. In a pipe, the
// headings are all the progress there is.
func (s screen) progress(side side, meter *meter) (stop func()) {
	if !s.live {
		return func() {}
	}
	const clearLine = "\r\x1b[K"
	ctx, cancel := context.WithCancel(context.Background())
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(meter.length / slots); ctx.Err() == nil; {
			played, queries := meter.progress()
			done := int(played * slots)
			s.printf("%s  %-11s %s%s  queries: %s", clearLine, side.name,
				s.paint(side.colour, strings.Repeat("━", done)), s.paint(dim, strings.Repeat("┄", slots-done)), comma(queries))
			select {
			case <-tick:
			case <-ctx.Done():
			}
		}
		s.printf(clearLine)
	})
	return func() {
		cancel()
		drawing.Wait()
	}
}

func (s screen) table(outcomes []outcome, redis *server) {
	line := func(title string, c colour, cells ...any) {
		figures := fmt.Sprintf("%-11s %7s %9s %8s %9s %6s", cells...)
		s.printf("%-25s%s\n", title, s.paint(c, strings.TrimRight(figures, " ")))
	}
	row := func(title string, side side, r result) {
		line("  "+title, side.colour, side.name,
			comma(r.queries), comma(r.peakPerSecond()), comma(r.peakAtOnce), milliseconds(r.p99), comma(r.errors))
	}
	s.printf("\n%s\n", s.paint(bold, "Results"))
	line("", bold, "", "", "peak", "peak", "", "")
	line("", bold, "", "queries", "a second", "at once", "p99", "errors")
	for _, o := range outcomes {
		row(o.act.title, plainSide, o.plain)
		row("", guardedSide, o.guarded)
	}

	notes := "  at once  queries running or waiting for a connection\n" +
		"  p99      of all requests, from the moment that each was due"
	if redis.mini != nil {
		notes += "; miniredis is\n           slow at scripts, so compare this column on a real server"
	}
	notes += fmt.Sprintf("\n  errors   requests without the right answer after %v", patience)
	s.printf("\n%s\n", s.paint(dim, notes))
}

func comma(n int) string { return humanize.Comma(int64(n)) }

func milliseconds(d time.Duration) string {
	if d < 10*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return comma(int(d.Milliseconds())) + " ms"
}
