package faultnet

import (
	"regexp"
	"strings"
)

// request is what a write begins with.
type request int

const (
	other request = iota // go-redis's own housekeeping, or the rest of a long command
	command
	subscribe
)

var commandName = regexp.MustCompile(`^\*\d+\r\n\$\d+\r\n(\w+)\r\n`)

func classify(p []byte) request {
	const enough = 64
	match := commandName.FindSubmatch(p[:min(len(p), enough)])
	if match == nil {
		return other
	}
	switch strings.ToLower(string(match[1])) {
	case "hello", "auth", "client", "select", "readonly", "command", "cluster", "sentinel":
		return other
	case "subscribe", "psubscribe", "ssubscribe":
		return subscribe
	default:
		return command
	}
}
