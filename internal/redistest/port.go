package redistest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

const loopback = "127.0.0.1"

// Ports come from below the range that the kernel hands out, so that no client
// or miniredis takes the port of a killed server before it restarts.
const (
	firstPort = 12000
	portCount = 10000
	busOffset = 10000 // a Cluster node also listens this far above its port
)

// Counting up keeps this process from reusing a port soon. The random origin
// keeps it away from other test processes.
var (
	portOrigin = rand.Uint32N(portCount)
	portsTried atomic.Uint32
)

func freePort() (int, error) {
	for range portCount {
		port := firstPort + int((portOrigin+portsTried.Add(1))%portCount)
		if canListen(port) && canListen(port+busOffset) {
			return port, nil
		}
	}
	return 0, errors.New("no free port on " + loopback)
}

func canListen(port int) bool {
	listener, err := net.Listen("tcp", loopbackAddr(port))
	return err == nil && listener.Close() == nil
}

func loopbackAddr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
