package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cacheguard/cacheguard/bench/internal/markdown"
)

// printGroup prints each row as soon as it is measured. Its error lists the
// rows that failed or missed a Must.
func printGroup(ctx context.Context, m *meter, g group) ([]outcome, error) {
	var names []string
	for _, r := range g.rows {
		for _, e := range r.entrants {
			if !slices.Contains(names, e.name) {
				names = append(names, e.name)
			}
		}
	}
	fmt.Printf("\n## %s\n\n± is half the range of the rounds. Ratios are of speed, to the best default and the best tuned rival.\n", g.title)
	markdown.Header(slices.Concat([]string{"Work"}, names, []string{"Ratios", "Allocations", "Must", "Goal"})...)

	var outcomes []outcome
	var failures []error
	for _, r := range g.rows {
		o, err := m.measure(ctx, r)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			markdown.Row(r.name, "**FAILED**")
		} else {
			outcomes = append(outcomes, o)
			err = o.print(names)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s/%s: %w", g.name, r.name, err))
		}
	}
	for _, o := range outcomes {
		if o.place == distant {
			o.printDelays()
		}
	}
	return outcomes, errors.Join(failures...)
}

func (o outcome) print(columns []string) error {
	cells := []string{o.name}
	for _, name := range columns {
		cell := ""
		if s, found := o.named(name); found {
			rates := s.rates()
			cell = fmt.Sprintf("%s ±%.0f%%", o.format(s.rate()), 50*(rates[len(rates)-1]-rates[0])/s.rate())
		}
		cells = append(cells, cell)
	}
	var ratios, musts, goals []string
	for _, tuned := range []bool{false, true} {
		if rival, found := o.best(tuned); found {
			ratios = append(ratios, fmt.Sprintf("%.2fx %s", o.ratio(rival), rival.name))
		}
	}
	var missed []error
	for _, must := range o.must {
		text, met := must(o)
		musts = append(musts, markdown.Must(text, met))
		if !met {
			missed = append(missed, errors.New("missed "+text))
		}
	}
	for _, goal := range o.goal {
		text, met := goal(o)
		goals = append(goals, text+map[bool]string{true: ": reached", false: ": not reached"}[met])
	}
	markdown.Row(append(cells, strings.Join(ratios, ", "), fmt.Sprintf("%.1f", o.ours().allocs()),
		strings.Join(musts, "; "), strings.Join(goals, "; "))...)
	return errors.Join(missed...)
}

// format words a rate in the row's unit.
func (r row) format(rate float64) string {
	switch r.unit {
	case nanoseconds:
		return fmt.Sprintf("%.0f ns", 1e9/rate)
	case "":
		return abbreviate(rate) + "/s"
	default:
		return abbreviate(rate) + " " + r.unit + "/s"
	}
}

// abbreviate keeps three digits.
func abbreviate(n float64) string {
	prefixes := []string{"", "k", "M", "G"}
	for n >= 999.5 && len(prefixes) > 1 {
		n, prefixes = n/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g%s", n, prefixes[0])
}

// printDelays shows that the link was as slow as it claims, and alike for all.
func (o outcome) printDelays() {
	var delays []string
	for _, s := range o.series {
		held := median(s.sorted(func(s sample) float64 { return s.held.Seconds() }))
		delays = append(delays, fmt.Sprintf("%s %.2f ms", s.name, 1000*held))
	}
	fmt.Printf("\n%s: a lone `PING` took %.2f ms. Under load the link held a packet for: %s.\n",
		o.name, 1000*o.roundTrip.Seconds(), strings.Join(delays, ", "))
}

func printCommands(outcomes []outcome) {
	fmt.Println("\nRedis commands for each call, and the time that they took there. A script's time includes its commands'.")
	markdown.Header("Work", "Entrant", "Commands")
	for _, o := range outcomes {
		for _, s := range o.series {
			total, calls := commandStats{}, 0.0
			for _, one := range s.samples {
				calls += float64(one.calls)
				for command, stat := range one.commands {
					total.add(command, stat)
				}
			}
			var parts []string
			for _, command := range slices.Sorted(maps.Keys(total)) {
				// Anything rarer is a heartbeat, perhaps another entrant's.
				if count := float64(total[command].calls) / calls; count >= 0.001 {
					parts = append(parts, fmt.Sprintf("%.3f %s (%.2f µs)",
						count, strings.ReplaceAll(command, "|", " "), float64(total[command].micros)/calls))
				}
			}
			markdown.Row(o.name, s.name, strings.Join(parts, ", "))
		}
	}
}
