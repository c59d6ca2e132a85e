package store

import "time"

const (
	// replyMemory is how many replies the estimate of their size stands for, so that one
	// large value does not break up the batches that follow it.
	replyMemory = 64
	// leastBatchItems go in a batch however large the replies have been.
	leastBatchItems = 16
)

// pace is what a lane has learnt from its round trips.
type pace struct {
	replied   time.Duration // the uptime of the last reply
	quickTill time.Duration // until when a round trip can be expected to be quick
	replySize int
}

// note takes in a round trip that began at the given uptime.
func (p *pace) note(sent, timeout time.Duration, r replies, err error) {
	now := uptime()
	p.quickTill = 0
	if err == nil || isReply(err) {
		p.replied = now
	}
	if err != nil {
		return
	}
	if now-sent < timeout/10 {
		p.quickTill = now + time.Second
	}
	bytes := p.replySize * replyMemory
	for _, text := range r.texts {
		bytes += len(text)
	}
	p.replySize = min(bytes/(replyMemory+len(r.texts)), maxBatchBytes/leastBatchItems)
}

// quick reports whether the node has just answered, and fast. If not, a round trip may
// have to open a connection, and each step of that handshake has a timeout of its own.
func (p *pace) quick() bool { return uptime() < p.quickTill }
