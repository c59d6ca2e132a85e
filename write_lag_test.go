package cacheguard_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/internal/redistest"
)

func TestAWriteThatEndsLeavesTheMarkOfOneThatStillRuns(t *testing.T) {
	t.Parallel()
	rdb, db := redistest.Start(t).Client(), newDatabase(1)
	slow, quick := newCache(t, rdb), newCache(t, rdb)

	require.NoError(t, slow.Write(t.Context(), []int64{1}, func(context.Context) error {
		require.NoError(t, everyInvalidation["Write"](t.Context(), quick, 1))
		mustGet(t, quick, 1, db)
		assert.Less(t, timesToLive(t, rdb, []int64{1})[0], 5*time.Second, "the slow writer could still commit and die")
		return nil
	}))
}

func TestCloseDuringAWriteDoesNotLoseItsInvalidationInSilence(t *testing.T) {
	t.Parallel()
	srv, db := redistest.Start(t), newDatabase(1)
	reader, writer := newCache(t, srv.Client()), newCache(t, srv.Client())
	var closing error

	require.NoError(t, writer.Write(t.Context(), []int64{1}, func(context.Context) error {
		closing = writer.Close()
		mustGet(t, reader, 1, db)
		db.write(1)
		return nil
	}))

	if mustGet(t, reader, 1, db).Value.Version == 1 {
		assert.ErrorIs(t, closing, cacheguard.ErrNotInvalidated)
	}
	eventually(t, "the new row is read", func() bool { return mustGet(t, reader, 1, db).Value.Version == 2 })
}

func TestAWriterKilledAfterItsCommitLeavesNoOldValueOrFalseAbsence(t *testing.T) {
	t.Parallel()
	if os.Getenv("CACHEGUARD_DOOMED_WRITER") != "" {
		rdb, err := redistest.ClientFromEnv()
		require.NoError(t, err)
		require.NoError(t, newCache(t, rdb).Write(t.Context(), idsUpTo(3), func(context.Context) error {
			fmt.Println("writing")
			_, err := io.Copy(io.Discard, os.Stdin)
			return err
		}))
		return
	}
	srv, db := redistest.Start(t), newDatabase(1)
	reader := newCache(t, srv.Client(), cacheguard.WithLocal(10, time.Hour), cacheguard.WithLogicalExpire(cacheguard.Forever),
		cacheguard.WithNullTTL(time.Hour), cacheguard.WithBloom(100, 0.001, db.scan))
	require.NoError(t, reader.RebuildBloom(t.Context()))
	writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	writer.Env = append(srv.Env(), "CACHEGUARD_DOOMED_WRITER=1")
	_, err := writer.StdinPipe()
	require.NoError(t, err)
	out, err := writer.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, writer.Start())
	line, err := start(func() (string, error) { return bufio.NewReader(out).ReadString('\n') }).wait(t)
	require.NoError(t, err)
	require.Equal(t, "writing\n", line)

	// The write outlasts its first mark. Meanwhile readers store the old row 1 and the absence of row 2.
	for began, tick := time.Now(), time.Tick(50*time.Millisecond); time.Since(began) < 3500*time.Millisecond; <-tick {
		found, err := reader.GetMany(t.Context(), idsUpTo(2), db.loadMany)
		require.NoError(t, err)
		require.Equal(t, map[int64]product{1: row(1, 1)}, found)
	}
	require.NoError(t, writer.Process.Kill())
	require.Error(t, writer.Wait())
	killed := time.Now()
	for _, id := range idsUpTo(3) {
		db.write(id)
	}

	assert.Equal(t, row(3, 1), mustGet(t, reader, 3, db).Value)
	awaitUncached(t, reader, 1)
	awaitUncached(t, reader, 2)
	assert.Less(t, time.Since(killed), 6*time.Second)
	assert.Equal(t, row(1, 2), mustGet(t, reader, 1, db).Value)
	assert.Equal(t, row(2, 1), mustGet(t, reader, 2, db).Value)
	assert.Zero(t, reader.Stats().BloomRejections)
}

// skipIfLate ends a test whose story had to happen within a time that has passed.
func skipIfLate(t *testing.T, deadline time.Time) {
	t.Helper()
	if !time.Now().Before(deadline) {
		t.Skip("the machine was too busy to load within the lag")
	}
}

func TestReplicaLagDropsWhatWasLoadedTooSoonAfterTheWriterHasExited(t *testing.T) {
	t.Parallel()
	const lag = 700 * time.Millisecond
	forEveryWrite(t, func(t *testing.T, announce announcing) {
		t.Helper()
		srv, replica := redistest.Start(t), newDatabase(1)
		rdb, opts := srv.Client(), []cacheguard.Option{cacheguard.WithReplicaLag(lag), taggedByParity, cacheguard.WithLogicalExpire(cacheguard.Forever)}
		reader, writer, unaware := newCache(t, rdb, append(opts, lastingLocal)...), newCache(t, rdb, opts...), newCache(t, rdb)
		began := time.Now()
		require.NoError(t, announce(t.Context(), writer, row(1, 2)))
		written := time.Now()
		require.NoError(t, writer.Close())
		// Later writes that know of no lag must not take the mark away.
		require.NoError(t, errors.Join(unaware.Delete(t.Context(), 1), unaware.Clear(t.Context())))
		holdLocally(t, reader, 1, replica)
		skipIfLate(t, began.Add(lag))
		replica.write(1)

		eventually(t, "the new row is read", func() bool {
			age := time.Since(written)
			old := mustGet(t, reader, 1, replica).Value.Version == 1
			require.False(t, old && age > 2*lag, "the old row was served %v after the write", age)
			return !old
		})
		eventually(t, "the new row is cached for good", func() bool {
			require.Equal(t, row(1, 2), mustGet(t, reader, 1, replica).Value)
			return timesToLive(t, rdb, []int64{1})[0] == -1
		})
	})
}

func TestALoadThatOutlastsTheReplicaLagIsNeitherSharedNorStored(t *testing.T) {
	t.Parallel()
	const lag = 400 * time.Millisecond
	for name, invalidate := range everyInvalidation {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replica, cache := newDatabase(1), newCache(t, redistest.Start(t).Client(), cacheguard.WithReplicaLag(lag), taggedByParity)
			began := time.Now()
			require.NoError(t, invalidate(t.Context(), cache, 1))
			ends := time.After(lag + 200*time.Millisecond) // a tag's mark reaches the entry a round trip late
			gate := replica.hold(t)
			slow := startGet(t.Context(), cache, 1, replica)
			gate.holds(t, 1)
			skipIfLate(t, began.Add(lag))
			replica.write(1)
			gate.admitNoMore()
			<-ends

			assert.Equal(t, row(1, 2), mustGet(t, cache, 1, replica).Value, "a read after the lag does not share that load")
			gate.open()
			_, _ = slow.wait(t)
			assert.Equal(t, row(1, 2), mustGet(t, cache, 1, replica).Value)
		})
	}
}

func TestReplicaLagHoldsInTheLocalTierWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	const lag = 400 * time.Millisecond
	rdb, network := redistest.Start(t).FaultyClient()
	network.Down()
	replica, cache := newDatabase(1), newCache(t, rdb, cacheguard.WithReplicaLag(lag), lastingLocal, cacheguard.WithRedisTimeout(10*time.Millisecond))
	began := time.Now()
	require.ErrorIs(t, cache.Delete(t.Context(), 1), cacheguard.ErrNotInvalidated)
	mustGet(t, cache, 1, replica)
	skipIfLate(t, began.Add(lag))

	replica.write(1)

	eventually(t, "the new row is read", func() bool { return mustGet(t, cache, 1, replica).Value.Version == 2 })
}
