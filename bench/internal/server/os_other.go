//go:build !linux

package server

import (
	"syscall"
	"time"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

// fineTimer is the runtime's own where it waits with kqueue, which takes nanoseconds.
type fineTimer struct{}

func newFineTimer() (fineTimer, error) { return fineTimer{}, nil }

func (fineTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (fineTimer) Close() error { return nil }
