package redistest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// The administrator has its own login, so that a test can lock the default user out.
const (
	adminUser     = "redistest"
	adminPassword = "redistest"
)

// nodeSpec says how to run one process.
type nodeSpec struct {
	sentinel string   // a sentinel's configuration file; empty for a data node
	args     []string // on the command line, after the defaults
}

// node is one server process, which keeps its port and directory across restarts.
type node struct {
	port  int
	dir   string
	argv  []string
	ready string // what it logs once it listens
	group *processGroup
	admin *redis.Client

	process *os.Process
	exited  chan struct{}
	serving atomic.Bool // neither killed nor frozen
}

var errPortTaken = errors.New("another process took the port")

// addNode starts a process on a free port.
func (d *deployment) addNode(spec nodeSpec) (*node, error) {
	var err error
	for range 5 {
		var n *node
		if n, err = d.newNode(spec); err != nil {
			break
		}
		if err = n.start(); err == nil {
			d.nodes = append(d.nodes, n)
			return n, nil
		}
		_ = n.admin.Close()
		if !errors.Is(err, errPortTaken) {
			break
		}
	}
	return nil, err
}

func (d *deployment) newNode(spec nodeSpec) (*node, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(d.dir, "node-")
	if err != nil {
		return nil, err
	}
	n := &node{port: port, dir: dir, group: d.group}
	login := &redis.Options{Addr: n.addr(), TLSConfig: d.endpoint.tlsConfig()}
	listen := []string{"--bind", loopback, "--port", strconv.Itoa(port)}
	if login.TLSConfig != nil {
		listen = []string{"--bind", loopback, "--port", "0", "--tls-port", strconv.Itoa(port)}
	}
	var role []string
	if spec.sentinel != "" {
		config := filepath.Join(dir, "sentinel.conf")
		if err := os.WriteFile(config, []byte(spec.sentinel), 0o600); err != nil {
			return nil, err
		}
		role, n.ready = []string{config, "--sentinel"}, "+monitor master"
	} else {
		role, n.ready = []string{
			"--save", "", "--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0",
			"--user", adminUser, "on", ">" + adminPassword, "allkeys", "allchannels", "allcommands",
		}, "Ready to accept connections"
		login.Username, login.Password = adminUser, adminPassword
	}
	n.argv = slices.Concat([]string{d.binary}, role, listen, spec.args)
	n.admin = newAdmin(login)
	return n, nil
}

func (n *node) addr() string { return loopbackAddr(n.port) }

func (n *node) logPath() string { return filepath.Join(n.dir, "log") }

// log returns what the process has written so far, or why that cannot be read.
func (n *node) log() string {
	log, err := os.ReadFile(n.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

func (n *node) responsive() bool { return n.serving.Load() }

func (n *node) start() error {
	log, err := os.Create(n.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.argv[0], n.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = n.dir, log, log
	if err := n.group.start(cmd); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.process, n.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	if err := n.awaitReady(); err != nil {
		n.kill()
		return err
	}
	n.serving.Store(true)
	return nil
}

// awaitReady reads the log rather than the port, where somebody else's server
// might be the one to answer.
func (n *node) awaitReady() error {
	var died bool
	var log string
	err := await(n.argv[0]+" to start", func(context.Context) error {
		select {
		case <-n.exited:
			died = true
		default:
		}
		if log = n.log(); died {
			return nil
		}
		return expect(n.ready)(log, nil)
	})
	switch {
	case !died:
		return err
	case strings.Contains(log, "Address already in use"):
		return fmt.Errorf("%s: %w", n.addr(), errPortTaken)
	default:
		return fmt.Errorf("%q exited:\n%s", n.argv, log)
	}
}

// kill returns when the process is gone, and may be repeated.
func (n *node) kill() {
	n.serving.Store(false)
	_ = n.process.Kill()
	<-n.exited
}

func (n *node) restart() error {
	n.kill()
	return n.start()
}

func (n *node) freeze() error {
	n.serving.Store(false)
	return suspend(n.process)
}

func (n *node) thaw() error {
	if err := resume(n.process); err != nil {
		return err
	}
	n.serving.Store(true)
	return nil
}
