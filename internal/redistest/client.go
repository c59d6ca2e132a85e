package redistest

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/faultnet"
)

const endpointVar = "CACHEGUARD_ENDPOINT"

// ClientOption changes a client's options. A test may write its own.
type ClientOption func(*redis.UniversalOptions)

// ContextTimeoutEnabled makes go-redis honour the deadlines of contexts.
func ContextTimeoutEnabled() ClientOption {
	return func(o *redis.UniversalOptions) { o.ContextTimeoutEnabled = true }
}

// DB selects a database. Cluster has only database 0, and ignores this.
func DB(db int) ClientOption {
	return func(o *redis.UniversalOptions) { o.DB = db }
}

// User logs in as an ACL user, or with a password alone if name is empty.
func User(name, password string) ClientOption {
	return func(o *redis.UniversalOptions) { o.Username, o.Password = name, password }
}

// Client returns a new client with go-redis's defaults and connections of its
// own. It is closed when the test ends.
func (s *Server) Client(opts ...ClientOption) redis.UniversalClient {
	client := s.endpoint.connect(opts)
	s.t.Cleanup(func() { _ = client.Close() })
	return client
}

// FaultyClient is Client on a network that the test can break. Other clients
// are not affected.
func (s *Server) FaultyClient(opts ...ClientOption) (redis.UniversalClient, *faultnet.Network) {
	network := new(faultnet.Network)
	route := func(o *redis.UniversalOptions) {
		network.Dialer = o.Dialer
		if o.Dialer == nil && o.TLSConfig != nil {
			network.Dialer = (&tls.Dialer{Config: o.TLSConfig}).DialContext
		}
		o.Dialer = network.Dial
	}
	client := s.Client(append(slices.Clip(opts), route)...)
	// Closing a client waits for its subscriptions, which a fault could hold.
	s.t.Cleanup(network.Restore)
	return client, network
}

// Env returns this process's environment plus what ClientFromEnv needs, ready
// for the Env of an exec.Cmd.
func (s *Server) Env() []string {
	s.t.Helper()
	encoded, err := json.Marshal(s.endpoint)
	require.NoError(s.t, err)
	return append(os.Environ(), endpointVar+"="+string(encoded))
}

// ClientFromEnv connects a child process to the server whose Env it was given.
// The caller closes the client.
func ClientFromEnv(opts ...ClientOption) (redis.UniversalClient, error) {
	var e endpoint
	if err := json.Unmarshal([]byte(os.Getenv(endpointVar)), &e); err != nil {
		return nil, fmt.Errorf("redistest: %s is unset or damaged; start this process with Server.Env: %w", endpointVar, err)
	}
	return e.connect(opts), nil
}

// endpoint is all that a client needs to know, in a form that can be passed to
// another process.
type endpoint struct {
	Addrs       []string
	Protocol    int
	Cluster     bool
	MasterName  string
	Certificate []byte // PEM; empty without TLS
}

func (e endpoint) connect(opts []ClientOption) redis.UniversalClient {
	o := &redis.UniversalOptions{
		Addrs:         slices.Clone(e.Addrs),
		Protocol:      e.Protocol,
		IsClusterMode: e.Cluster,
		MasterName:    e.MasterName,
		TLSConfig:     e.tlsConfig(),
	}
	for _, opt := range opts {
		opt(o)
	}
	return redis.NewUniversalClient(o)
}

func (e endpoint) tlsConfig() *tls.Config {
	if len(e.Certificate) == 0 {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(e.Certificate)
	return &tls.Config{RootCAs: roots}
}

// newAdmin returns a client for this package's own commands. Under RESP2 their
// replies have one shape on every server.
func newAdmin(o *redis.Options) *redis.Client {
	o.Protocol = 2
	o.DisableIdentity = true
	o.ContextTimeoutEnabled = true
	return redis.NewClient(o)
}
