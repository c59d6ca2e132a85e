package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Real is one real server process that the test may stop and start.
type Real struct {
	*Server
	node *node
}

// RealOption configures StartReal.
type RealOption func(*realConfig)

type realConfig struct {
	args []string
	tls  bool
}

// Args adds to the server's command line, as in Args("--maxmemory", "2mb").
func Args(args ...string) RealOption {
	return func(c *realConfig) { c.args = append(c.args, args...) }
}

// TLS makes the server accept only TLS, under a self-signed certificate that
// its clients trust.
func TLS() RealOption {
	return func(c *realConfig) { c.tls = true }
}

// StartReal starts a standalone server whatever the chosen topology, and skips
// the test on miniredis.
func StartReal(t testing.TB, opts ...RealOption) *Real {
	t.Helper()
	s := mustSettings(t)
	if s.binary == "" {
		t.Skipf("needs %s=redis-server", binaryVar)
	}
	var config realConfig
	for _, opt := range opts {
		opt(&config)
	}
	server := startDedicated(t, s, config.build)
	return &Real{Server: server, node: server.deployment.nodes[0]}
}

func (c *realConfig) build(d *deployment) error {
	args := c.args
	if c.tls {
		path := filepath.Join(d.dir, "tls.pem")
		var err error
		if d.endpoint.Certificate, err = writeCertificate(path); err != nil {
			return err
		}
		args = append(args, "--tls-cert-file", path, "--tls-key-file", path, "--tls-auth-clients", "no")
	}
	n, err := d.addNode(nodeSpec{args: args})
	if err != nil {
		return err
	}
	d.shards, d.endpoint.Addrs = []shard{{master: n}}, []string{n.addr()}
	return nil
}

// Kill ends the process with SIGKILL and returns when it is gone.
func (r *Real) Kill() { r.node.kill() }

// Restart kills the process if it still runs, and returns when a new one serves
// on the same port. That one is empty, unless the test has called SAVE.
func (r *Real) Restart() {
	r.t.Helper()
	require.NoError(r.t, r.node.restart())
}

// Freeze stops the process with SIGSTOP: connections stay open and unanswered.
func (r *Real) Freeze() {
	r.t.Helper()
	require.NoError(r.t, r.node.freeze())
}

// Thaw lets a frozen process go on, with the commands sent to it meanwhile.
func (r *Real) Thaw() {
	r.t.Helper()
	require.NoError(r.t, r.node.thaw())
}

// writeCertificate stores a new certificate and its key in one file, and
// returns the certificate.
func writeCertificate(path string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.ParseIP(loopback)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return certPEM, os.WriteFile(path, append(keyPEM, certPEM...), 0o600)
}
