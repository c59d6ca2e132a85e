//go:build unix

package redistest

import (
	"io"
	"os"
	"os/exec"
	"syscall"
)

// processGroup ties servers to the life of this process. Its leader is a shell
// that waits for the end of its input, which comes even if this process is
// killed, and then removes the servers' files and kills the group.
type processGroup struct {
	leader   *exec.Cmd
	lifeline io.Closer
}

// The kernel sends SIGHUP to an orphaned group that has a frozen member.
const leaderScript = `trap '' HUP; read -r line; rm -rf "$1"; kill -s KILL 0`

func newProcessGroup(dir string) (*processGroup, error) {
	leader := exec.Command("/bin/sh", "-c", leaderScript, "redistest", dir)
	leader.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := leader.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := leader.Start(); err != nil {
		return nil, err
	}
	return &processGroup{leader: leader, lifeline: lifeline}, nil
}

func (g *processGroup) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.leader.Process.Pid}
	return cmd.Start()
}

func (g *processGroup) close() {
	_ = g.lifeline.Close()
	_ = g.leader.Wait()
}

func suspend(p *os.Process) error { return p.Signal(syscall.SIGSTOP) }

func resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
