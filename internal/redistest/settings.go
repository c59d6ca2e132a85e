package redistest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	binaryVar   = "CACHEGUARD_REDIS"
	topologyVar = "CACHEGUARD_TOPOLOGY"
	protocolVar = "CACHEGUARD_RESP"
)

type topology string

const (
	standalone topology = "standalone"
	cluster    topology = "cluster"
	sentinel   topology = "sentinel"
)

type settings struct {
	binary   string // empty for miniredis
	topology topology
	protocol int
}

// loadSettings refuses what it cannot honour, so that a typing mistake does not
// pass as a run on the intended server.
func loadSettings() (settings, error) {
	s := settings{topology: cmp.Or(topology(os.Getenv(topologyVar)), standalone)}
	if s.topology != standalone && s.topology != cluster && s.topology != sentinel {
		return s, fmt.Errorf("redistest: %s=%s: must be standalone, cluster or sentinel", topologyVar, s.topology)
	}
	switch protocol := os.Getenv(protocolVar); protocol {
	case "2":
		s.protocol = 2
	case "3", "":
		s.protocol = 3
	default:
		return s, fmt.Errorf("redistest: %s=%s: must be 2 or 3", protocolVar, protocol)
	}
	name := os.Getenv(binaryVar)
	if name == "" {
		if s.topology != standalone {
			return s, fmt.Errorf("redistest: %s=%s needs a real server: set %s=redis-server", topologyVar, s.topology, binaryVar)
		}
		return s, nil
	}
	var err error
	if s.binary, err = exec.LookPath(name); err != nil {
		return s, fmt.Errorf("redistest: %s must name an installed redis-server or valkey-server: %w", binaryVar, err)
	}
	return s, nil
}

func mustSettings(t testing.TB) settings {
	t.Helper()
	s, err := loadSettings()
	require.NoError(t, err)
	return s
}

func skipUnless(t testing.TB, want topology) settings {
	t.Helper()
	s := mustSettings(t)
	if s.topology != want {
		t.Skipf("needs %s=redis-server %s=%s", binaryVar, topologyVar, want)
	}
	return s
}
