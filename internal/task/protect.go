package task

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrExited stands for the result of a function that called [runtime.Goexit].
var ErrExited = errors.New("exited its goroutine without returning")

// PanicError is a recovered panic.
type PanicError struct {
	message string
	Stack   []byte
}

// Error leaves the stack out: errors end up in responses, stacks belong in logs.
func (e *PanicError) Error() string { return "panic: " + e.message }

// Protect calls f and turns its panic into a [*PanicError].
func Protect(f func() error) (err error) {
	defer Recover(&err)
	return f()
}

// Recover stores a panic in *err as a [*PanicError]. It must be deferred.
func Recover(err *error) {
	if p := recover(); p != nil {
		*err = &PanicError{message: fmt.Sprint(p), Stack: debug.Stack()}
	}
}

// Isolate is [Protect] on a goroutine of its own, so that the caller also
// survives [runtime.Goexit].
func Isolate(f func() error) error {
	done := make(chan error)
	go func() {
		err := ErrExited
		defer func() { done <- err }()
		err = Protect(f)
	}()
	return <-done
}
