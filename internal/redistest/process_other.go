//go:build !unix

package redistest

import (
	"errors"
	"os"
	"os/exec"
)

var errNeedsUnix = errors.New("real servers run only on Unix; unset " + binaryVar + " to test on miniredis")

type processGroup struct{}

func newProcessGroup(string) (*processGroup, error) { return nil, errNeedsUnix }

func (*processGroup) start(*exec.Cmd) error { return errNeedsUnix }

func (*processGroup) close() {}

func suspend(*os.Process) error { return errNeedsUnix }

func resume(*os.Process) error { return errNeedsUnix }
