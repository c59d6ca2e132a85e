// Package notice logs a lasting condition once, however many calls run into it.
package notice

import (
	"log/slog"
	"sync"
	"time"
)

// quiet is how long a condition must stay away before it is news again.
const quiet = time.Minute

// Log is a logger that can drop repeats.
type Log struct {
	*slog.Logger

	mu   sync.Mutex
	seen map[string]time.Time // bounded, because messages are constants
}

// New returns a Log that writes to logger.
func New(logger *slog.Logger) *Log {
	return &Log{Logger: logger, seen: map[string]time.Time{}}
}

// Once logs a warning, unless the same message came up in the last minute.
func (l *Log) Once(message string, attrs ...any) {
	l.mu.Lock()
	last, seen := l.seen[message]
	l.seen[message] = time.Now()
	l.mu.Unlock()
	if !seen || time.Since(last) > quiet {
		l.Warn(message, attrs...)
	}
}
