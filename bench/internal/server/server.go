// Package server runs throwaway Redis servers on loopback.
package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

const host = "127.0.0.1"

// Server is one redis-server process, without persistence.
type Server struct {
	Addr   string
	Client *redis.Client // for set-up and inspection; contenders dial their own

	port    int
	dir     string
	process *exec.Cmd
	release func() error // frees the port that Kill reserved
}

// Start runs the redis-server on PATH with extra arguments, on a free port.
func Start(ctx context.Context, args ...string) (*Server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "cacheguard-bench-")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: net.JoinHostPort(host, strconv.Itoa(port)), port: port, dir: dir}
	s.Client = redis.NewClient(&redis.Options{Addr: s.Addr})
	args = append([]string{"--bind", host, "--port", strconv.Itoa(port), "--dir", dir, "--save", ""}, args...)
	s.process = exec.CommandContext(ctx, "redis-server", args...)
	s.process.SysProcAttr = dieWithParent()
	if err := s.launch(); err != nil {
		s.Stop()
		return nil, fmt.Errorf("starting redis-server (7.0 or later must be on PATH): %w", err)
	}
	return s, nil
}

// launch waits on the server's log. An answer to PING could come from another
// program that took the port first.
func (s *Server) launch() error {
	output, err := s.process.StdoutPipe()
	if err != nil {
		return err
	}
	s.process.Stderr = s.process.Stdout
	if err := s.process.Start(); err != nil {
		return err
	}
	var log strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(output, &log)); lines.Scan(); {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			go func() { _, _ = io.Copy(io.Discard, output) }()
			return nil
		}
	}
	return errors.New(log.String())
}

func freePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(host)})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

// Freeze suspends the process, which keeps its connections open.
func (s *Server) Freeze() error { return s.process.Process.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return s.process.Process.Signal(syscall.SIGCONT) }

// Kill crashes the server. Its port stays bound but not listening until Stop,
// so that clients which redial are refused and cannot reach another program.
func (s *Server) Kill() error {
	s.end()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	s.release = func() error { return syscall.Close(fd) }
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: s.port, Addr: [4]byte(net.ParseIP(host).To4())}),
	)
}

// Stop ends the server and removes its directory.
func (s *Server) Stop() {
	_ = s.Client.Close()
	s.end()
	if s.release != nil {
		_ = s.release()
	}
	_ = os.RemoveAll(s.dir)
}

func (s *Server) end() {
	if s.process.Process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
	}
}

// Group is a single server, or the masters of a Cluster.
type Group []*Server

// StartCluster starts masters that share the slots evenly, and waits until they agree.
func StartCluster(ctx context.Context, masters int) (Group, error) {
	const slots = 16384
	var group Group
	join := func(i int) error {
		bus, err := freePort()
		if err != nil {
			return err
		}
		s, err := Start(ctx, "--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(bus))
		if err != nil {
			return err
		}
		group = append(group, s)
		return errors.Join(
			s.Client.ClusterAddSlotsRange(ctx, i*slots/masters, (i+1)*slots/masters-1).Err(),
			group[0].Client.Do(ctx, "CLUSTER", "MEET", host, s.port, bus).Err(),
		)
	}
	var err error
	for i := 0; i < masters && err == nil; i++ {
		err = join(i)
	}
	if err == nil {
		err = Await(ctx, "the Cluster to form", func() bool {
			for _, s := range group {
				if !strings.Contains(s.Client.ClusterInfo(ctx).Val(), "cluster_state:ok") {
					return false
				}
			}
			return true
		})
	}
	if err != nil {
		group.Stop()
		return nil, err
	}
	return group, nil
}

// Addrs lists the servers' addresses.
func (g Group) Addrs() []string {
	addrs := make([]string, len(g))
	for i, s := range g {
		addrs[i] = s.Addr
	}
	return addrs
}

// Stop stops every server.
func (g Group) Stop() {
	for _, s := range g {
		s.Stop()
	}
}

// Await polls until done reports true, for at most a minute.
func Await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}
