package faultnet_test

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard/internal/faultnet"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

const (
	get       = "*2\r\n$3\r\nget\r\n$1\r\nk\r\n"
	subscribe = "*2\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n"
)

// echoNetwork dials in-memory servers that answer with what they are sent.
func echoNetwork() *faultnet.Network {
	return &faultnet.Network{Dialer: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() { _, _ = io.Copy(server, server) }()
		return client, nil
	}}
}

func dial(t *testing.T, network *faultnet.Network) net.Conn {
	t.Helper()
	conn, err := network.Dial(t.Context(), "tcp", "echo")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

// requireReply reads in small pieces, as a client does with a long reply.
func requireReply(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	var got strings.Builder
	_, err := io.CopyBuffer(&got, io.LimitReader(conn, int64(len(want))), make([]byte, 4))
	require.NoError(t, err)
	require.Equal(t, want, got.String())
}

func readError(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 8))
	return err
}

func TestDownEndsConnectionsAndRefusesDialsUntilRestore(t *testing.T) {
	network := echoNetwork()
	conn := dial(t, network)

	network.Down()
	require.ErrorIs(t, readError(conn), io.EOF)
	_, err := network.Dial(t.Context(), "tcp", "echo")
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	network.Restore()
	conn = dial(t, network)
	send(t, conn, get)
	requireReply(t, conn, get)
}

func TestCutEndsOnlyPresentConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := echoNetwork()
		before := dial(t, network)
		time.AfterFunc(time.Second, network.Cut)
		require.ErrorIs(t, readError(before), io.EOF)

		after := dial(t, network)
		send(t, after, get)
		requireReply(t, after, get)
	})
}

func TestFreezeHoldsTrafficUntilTheDeadlineAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := echoNetwork()
		conn := dial(t, network)
		send(t, conn, get)
		network.Freeze()

		start := time.Now()
		require.NoError(t, conn.SetReadDeadline(start.Add(time.Second)))
		require.NoError(t, conn.SetWriteDeadline(start.Add(2*time.Second)))
		require.ErrorIs(t, readError(conn), os.ErrDeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		_, err := io.WriteString(conn, get)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, 2*time.Second, time.Since(start))

		require.NoError(t, conn.SetDeadline(time.Time{}))
		time.AfterFunc(time.Second, network.Restore)
		requireReply(t, conn, get)
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestFrozenReadCanBeInterrupted(t *testing.T) {
	for name, tc := range map[string]struct {
		interrupt func(net.Conn) error
		want      error
	}{
		"by Close":          {net.Conn.Close, net.ErrClosed},
		"by a new deadline": {func(c net.Conn) error { return c.SetDeadline(time.Now()) }, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network := echoNetwork()
				conn := dial(t, network)
				send(t, conn, get)
				network.Freeze()

				start := time.Now()
				time.AfterFunc(time.Second, func() { assert.NoError(t, tc.interrupt(conn)) })
				require.ErrorIs(t, readError(conn), tc.want)
				assert.Equal(t, time.Second, time.Since(start))
				synctest.Wait() // for the interruption to return, before the connection is closed
			})
		})
	}
}

func TestDelayIsPaidOnceForEachReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := echoNetwork()
		conn := dial(t, network)
		network.Delay(time.Second)

		start := time.Now()
		for range 3 {
			send(t, conn, get)
			requireReply(t, conn, get)
		}
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestMuteSilencesOnlySubscribedConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := echoNetwork()
		plain, subscriber := dial(t, network), dial(t, network)
		send(t, subscriber, subscribe)
		network.MuteSubscriptions()
		time.AfterFunc(time.Minute, network.Restore)

		start := time.Now()
		send(t, plain, get)
		requireReply(t, plain, get)
		assert.Zero(t, time.Since(start))
		requireReply(t, subscriber, subscribe)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestMuteReachesASubscriberThatIsAlreadyWaiting(t *testing.T) {
	rdb, network := redistest.Start(t).FaultyClient()
	sub := rdb.Subscribe(t.Context(), "news")
	defer sub.Close()
	_, err := sub.Receive(t.Context())
	require.NoError(t, err)
	messages := sub.Channel()

	network.MuteSubscriptions()
	require.NoError(t, rdb.Publish(t.Context(), "news", "late").Err())
	require.Never(t, func() bool { return len(messages) > 0 }, 100*time.Millisecond, 10*time.Millisecond)

	network.Restore()
	assert.Equal(t, "late", (<-messages).Payload)
}

func TestLostRepliesMakeTheClientRepeatACommand(t *testing.T) {
	rdb, network := redistest.Start(t).FaultyClient()

	network.LoseReplies(2)
	assert.EqualValues(t, 3, rdb.Incr(t.Context(), "n").Val())
	assert.EqualValues(t, 4, rdb.Incr(t.Context(), "n").Val())
}

func TestAPipelineWhoseReplyIsLostRunsInFull(t *testing.T) {
	const commands = 5000 // several times the size of any buffer
	rdb, network := redistest.Start(t).FaultyClient()
	pipe := rdb.Pipeline()
	for range commands {
		pipe.Incr(t.Context(), "n")
	}

	network.LoseReplies(1)
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	n, err := rdb.Get(t.Context(), "n").Int()
	require.NoError(t, err)
	assert.Equal(t, 2*commands, n)
}

func TestIdleConnectionsThatWereCutCostNoRetry(t *testing.T) {
	rdb, network := redistest.Start(t).FaultyClient(func(o *redis.UniversalOptions) { o.MaxRetries = -1 })
	require.NoError(t, rdb.Set(t.Context(), "k", "v", 0).Err())

	network.Cut()
	require.NoError(t, rdb.Get(t.Context(), "k").Err())
}
