// Speed times cacheguard beside its peers, prints Markdown tables, and exits
// with 1 if cacheguard misses a Must.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/cacheguard/cacheguard/bench/internal/server"
)

// A group is one printed table.
type group struct {
	name, title string
	rows        []row
}

var groups = []group{
	{"table", "Reads beside the peers", tableRows},
	{"calls", "Other calls", callRows},
	{"types", "Other values and keys", typeRows},
	{"options", "What each option costs a hit", optionRows},
	{"growth", "Ten times the job", growthRows},
}

type settings struct {
	pattern           regexp.Regexp
	rounds            int
	length            time.Duration
	cpuProfile, chart string
	commands, list    bool
}

func main() {
	var s settings
	flag.TextVar(&s.pattern, "run", regexp.MustCompile(""), "run only the rows whose group/name matches this `regexp`, such as ^table/")
	flag.BoolVar(&s.list, "list", false, "print the group/name of the rows instead of running them")
	flag.IntVar(&s.rounds, "rounds", 7, "rounds for each contender in each row")
	flag.DurationVar(&s.length, "time", 180*time.Millisecond, "length of one round")
	flag.StringVar(&s.cpuProfile, "cpuprofile", "", "write a CPU profile of cacheguard's rounds to this `file`")
	flag.StringVar(&s.chart, "chart", "", "draw the first group that runs in this SVG `file`")
	flag.BoolVar(&s.commands, "commandstats", false, "print the Redis commands behind each call")
	flag.Parse()
	slog.SetLogLoggerLevel(slog.LevelWarn)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, &s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "speed:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s *settings) error {
	if s.rounds < 1 || s.length <= 0 {
		return errors.New("-rounds and -time must be above zero")
	}
	chosen, scale, names := choose(&s.pattern)
	switch {
	case len(names) == 0:
		return fmt.Errorf("-run %s matches no row; see -list", &s.pattern)
	case len(chosen) == 0 && s.chart+s.cpuProfile != "":
		return errors.New("-chart and -cpuprofile need a row outside the scale group")
	case s.list:
		for _, name := range names {
			fmt.Println(name)
		}
		return nil
	}
	method, err := describe(ctx, s)
	if err != nil {
		return err
	}
	fmt.Println(method)

	m := meter{rounds: s.rounds, length: s.length, profiling: s.cpuProfile != ""}
	var failures []error
	for i, g := range chosen {
		outcomes, err := printGroup(ctx, &m, g)
		failures = append(failures, err)
		if s.commands {
			printCommands(outcomes)
		}
		if s.chart != "" && i == 0 {
			failures = append(failures, writeChart(s.chart, g.title, method, outcomes))
		}
	}
	if m.profiling {
		failures = append(failures, m.writeProfile(s.cpuProfile))
	}
	return errors.Join(append(failures, printScale(ctx, scale), ctx.Err())...)
}

// choose returns the groups and scale checks cut down to the pattern, and the names of what is left.
func choose(pattern *regexp.Regexp) (chosen []group, scale []scaleCheck, names []string) {
	skip := func(name string) bool {
		matches := pattern.MatchString(name)
		if matches {
			names = append(names, name)
		}
		return !matches
	}
	for _, g := range groups {
		g.rows = slices.DeleteFunc(slices.Clone(g.rows), func(r row) bool { return skip(g.name + "/" + r.name) })
		if len(g.rows) > 0 {
			chosen = append(chosen, g)
		}
	}
	scale = slices.DeleteFunc(slices.Clone(scaleChecks), func(c scaleCheck) bool { return skip("scale/" + c.name) })
	return chosen, scale, names
}

func describe(ctx context.Context, s *settings) (string, error) {
	redis, err := server.Start(ctx)
	if err != nil {
		return "", err
	}
	defer redis.Stop()
	info := redis.Client.InfoMap(ctx, "server")
	return fmt.Sprintf("%s, %s/%s, %d cores shared with Redis %s on loopback. Median of %d interleaved rounds of %v.",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(),
		info.Item("Server", "redis_version"), s.rounds, s.length), info.Err()
}
