// Storms puts cacheguard and its peers through the failures that a cache is
// meant to absorb, and exits with 1 if cacheguard misses a Must.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/cacheguard/cacheguard/bench/internal/contender"
	"github.com/cacheguard/cacheguard/bench/internal/markdown"
)

// watchdog is how long one contender may take over one storm.
const watchdog = 25 * time.Second

// trialVariable tells a child process which trial is its to run.
const trialVariable = "CACHEGUARD_STORM"

var contenders = []contender.Name{
	contender.GoRedisCache, contender.GoZero, contender.Rueidisaside, contender.Sturdyc, contender.Cacheguard,
}

// A trial is one contender in one storm. Each has a process and a Redis of its
// own, so that one that hangs, spins or crashes takes nothing from the next.
type trial struct {
	Storm     int
	Contender contender.Name
	Guard     int // cacheguard's, among the storm's
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	run := printTable
	if os.Getenv(trialVariable) != "" {
		run = runTrial
	}
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "storms:", err)
		os.Exit(1)
	}
}

func printTable(ctx context.Context) error {
	var pattern regexp.Regexp
	flag.TextVar(&pattern, "run", regexp.MustCompile(""), "run only the storms that match this `regexp`")
	only := flag.String("only", "", "run only this `contender`, and for cacheguard the peer that a Must is measured against")
	flag.Parse()
	if *only != "" && !slices.Contains(contenders, contender.Name(*only)) {
		return fmt.Errorf("-only %s: choose one of %q", *only, contenders)
	}
	if !slices.ContainsFunc(storms, func(s storm) bool { return pattern.MatchString(s.name) }) {
		return fmt.Errorf("-run %s matches no storm", &pattern)
	}

	fmt.Printf("%d instances with their own connections, %d goroutines each.\n", instances, callersEach)
	columns := []string{"Storm"}
	for _, name := range contenders {
		columns = append(columns, string(name))
	}
	markdown.Header(append(columns, "Must")...)
	var missed []string
	for i, s := range storms {
		if !pattern.MatchString(s.name) {
			continue
		}
		cells, met := weather(ctx, i, contender.Name(*only))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		markdown.Row(cells...)
		if !met {
			missed = append(missed, s.name)
		}
	}
	if len(missed) > 0 {
		return fmt.Errorf("missed the Must of %q", missed)
	}
	return nil
}

// weather runs one storm and returns its row. Without cacheguard there is no Must to miss.
func weather(ctx context.Context, index int, only contender.Name) (cells []string, met bool) {
	s := storms[index]
	judged := only == "" || only == contender.Cacheguard
	cells = []string{s.name}
	var rival result
	for _, name := range contenders[:len(contenders)-1] {
		peer := result{Text: "-"}
		if only == "" || only == name || judged && name == s.rival {
			peer = watch(ctx, trial{Storm: index, Contender: name})
		}
		if name == s.rival {
			rival = peer
		}
		cells = append(cells, peer.Text)
	}
	if !judged {
		return append(cells, "-", s.must), true
	}

	met = true
	var texts []string
	for i, guard := range s.guardsOrDefault() {
		ours := watch(ctx, trial{Storm: index, Contender: contender.Cacheguard, Guard: i})
		met = met && ours.Sound && (s.rival == "" || rival.Figure > 0 && s.beats(ours.Figure, rival.Figure))
		if guard.name != "" {
			ours.Text += " with `" + guard.name + "`"
		}
		texts = append(texts, ours.Text)
	}
	return append(cells, strings.Join(texts, "; "), markdown.Must(s.must, met)), met
}

// watch runs a trial under the watchdog. What goes wrong there is its result.
func watch(ctx context.Context, t trial) result {
	ctx, cancel := context.WithTimeout(ctx, watchdog)
	defer cancel()
	var log bytes.Buffer
	r, err := spawn(ctx, t, &log)
	if err == nil {
		return r
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return result{Text: "hangs"}
	}
	fmt.Fprintf(os.Stderr, "%s, %s: %v\n%s", storms[t.Storm].name, t.Contender, err, &log)
	return result{Text: "failed"}
}

func spawn(ctx context.Context, t trial, log *bytes.Buffer) (r result, err error) {
	self, err := os.Executable()
	if err != nil {
		return r, err
	}
	request, err := json.Marshal(t)
	if err != nil {
		return r, err
	}
	// A child that is killed cannot remove its server's directory.
	dir, err := os.MkdirTemp("", "cacheguard-storm-")
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), trialVariable+"="+string(request), "TMPDIR="+dir)
	child.Stderr = log
	// The child leads a process group, so that its Redis goes with it.
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	child.Cancel = func() error { return syscall.Kill(-child.Process.Pid, syscall.SIGKILL) }
	reply, err := child.Output()
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(reply, &r)
	return r, err
}

// runTrial is the child's side of spawn.
func runTrial(ctx context.Context) error {
	logging.Disable() // go-redis writes a line for each refused connection
	var t trial
	if err := json.Unmarshal([]byte(os.Getenv(trialVariable)), &t); err != nil {
		return fmt.Errorf("%s is for the command's own use: %w", trialVariable, err)
	}
	s := storms[t.Storm]
	f, err := newFleet(ctx, t.Contender, s.config(t))
	if err != nil {
		return err
	}
	defer f.redis.Stop()
	r, err := s.run(ctx, f)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}
