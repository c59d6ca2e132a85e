package server

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// dieWithParent leaves no server behind when a contender crashes the process.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// fineTimer sleeps for less than a millisecond. time.Sleep cannot: an idle Go
// process on Linux waits in whole milliseconds.
type fineTimer struct {
	fd int
	*os.File
}

func newFineTimer() (fineTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return fineTimer{fd, os.NewFile(uintptr(fd), "timerfd")}, err
}

func (t fineTimer) sleep(d time.Duration) error {
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expiries [8]byte
	_, err := t.Read(expiries[:])
	return err
}
