package spool

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

const mib = 1 << 20

// wire is a connection with no buffer, and the call at its near end.
type wire struct {
	*io.PipeReader
	*io.PipeWriter
	send    *io.PipeWriter
	receive *io.PipeReader

	ctx    context.Context
	client *Client
	disk   *Disk
	pool   *fair.Pool
}

func (*wire) Flush() error { return nil }
func (w *wire) Interrupt() { w.PipeReader.Close() }

var tenant = fair.Tenant{Grant: "slow"}

// onWire runs a test under a fake clock, with a pool of 8 MiB.
func onWire(t *testing.T, dir string, test func(*testing.T, *wire)) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{disk: NewDisk(dir), pool: fair.NewPool(8 * mib)}
		w.PipeReader, w.send = io.Pipe()
		w.receive, w.PipeWriter = io.Pipe()
		w.ctx, w.client = w.disk.Open(fair.For(t.Context(), tenant), w)
		test(t, w)
		w.receive.Close()
		w.send.Close()
		w.client.Close()
		time.Sleep(2 * patience)
		if len(w.disk.taken) > 0 || !w.poolIsFree() {
			t.Errorf("the call has left %v on the disk, or buffers", w.disk.taken)
		}
	})
}

func (w *wire) poolIsFree() bool {
	release, ok := w.pool.TryAcquire(context.Background(), 8*mib)
	if ok {
		release()
	}
	return ok
}

// take returns a buffer whose release spoils it, as its next user would.
func (w *wire) take() (Buffer, error) {
	release, err := Acquire(w.ctx, w.pool, 8*mib)
	data := make([]byte, 8*mib)
	return Buffer{data, func() { clear(data); release() }}, err
}

// reply writes data through buffers, in writes of random sizes.
func (w *wire) reply(data []byte) error {
	for random := rand.New(rand.NewPCG(1, 2)); len(data) > 0; {
		b, err := w.take()
		if err != nil {
			return err
		}
		part := b.Data[:copy(b.Data, data)]
		data = data[len(part):]
		for len(part) > 0 && err == nil {
			n := min(len(part), 1+random.IntN(1<<random.IntN(23)))
			_, err = w.client.Write(part[:n])
			part = part[n:]
		}
		b.Release()
		if err != nil {
			return err
		}
	}
	return w.client.Flush()
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReplyToASlowClientHoldsNoBufferAndArrivesWhole(t *testing.T) {
	onWire(t, t.TempDir(), func(t *testing.T, w *wire) {
		want := noise(2*maxBacklog + 12345)
		done := start(func() error { return w.reply(want) })
		got := make([]byte, len(want))
		for rest := got; len(rest) > 0; {
			time.Sleep(2 * patience)
			synctest.Wait()
			if taken := w.disk.taken[tenant]; !w.poolIsFree() || taken > maxBacklog+growth {
				t.Fatalf("with %d bytes to go, the call holds a buffer, or %d bytes of disk", len(rest), taken)
			}
			n, err := io.ReadFull(w.receive, rest[:min(len(rest), 3*mib+1)])
			check(t, err)
			rest = rest[n:]
		}
		check(t, <-done)
		if !bytes.Equal(got, want) {
			t.Error("the reply is damaged")
		}
	})
}

func TestClientThatTricklesCountsAsSlow(t *testing.T) {
	onWire(t, t.TempDir(), func(t *testing.T, w *wire) {
		done := start(func() (err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				_, err = w.client.Write(make([]byte, 4096))
			}
			return err
		})
		for range 4 {
			time.Sleep(patience / 2)
			_, err := io.CopyN(io.Discard, w.receive, pieceSize)
			check(t, err)
		}
		check(t, <-done)
	})
}

func TestSpooledReplyEndsWithItsContext(t *testing.T) {
	onWire(t, t.TempDir(), func(t *testing.T, w *wire) {
		check(t, w.reply(noise(mib)))
		ended, end := context.WithCancel(w.ctx)
		end()
		w.client.Drain(ended)
		go func() {
			w.client.Close()
			w.PipeWriter.Close()
		}()
		if n, _ := io.Copy(io.Discard, w.receive); n > sendSize {
			t.Errorf("%d bytes were still sent", n)
		}
	})
}

func TestFillFromASlowClientHoldsNoBufferAndLosesNothing(t *testing.T) {
	onWire(t, t.TempDir(), func(t *testing.T, w *wire) {
		want := noise(7*mib + 1)
		var got Buffer
		done := start(func() (err error) {
			got, err = Fill(w.ctx, w.client, int64(len(want)), w.take)
			return err
		})
		for _, part := range [][]byte{want[:1], want[1 : 3*mib+5], want[3*mib+5 : 7*mib], want[7*mib:]} {
			time.Sleep(2 * patience)
			if !w.poolIsFree() {
				t.Fatal("the call holds a buffer")
			}
			_, err := w.send.Write(part)
			check(t, err)
		}
		check(t, <-done)
		defer got.Release()
		if !bytes.Equal(got.Data[:len(want)], want) {
			t.Error("the content is damaged")
		}
	})
}

func TestWithoutASpoolBuffersAreKeptUntilAnotherTenantWantsThem(t *testing.T) {
	for name, call := range map[string]func(*wire) error{
		"reply": func(w *wire) error { return w.reply(noise(mib)) },
		"fill": func(w *wire) error {
			go func() { _, _ = w.send.Write(noise(mib)) }() // the call's error is what counts
			_, err := Fill(w.ctx, w.client, 2*mib, w.take)
			return err
		},
	} {
		onWire(t, filepath.Join(t.TempDir(), "absent"), func(t *testing.T, w *wire) {
			done := start(func() error { return call(w) })
			time.Sleep(time.Minute)
			if len(done) > 0 {
				t.Fatalf("%s ended with %v", name, <-done)
			}
			release, err := w.pool.Acquire(t.Context(), 8*mib)
			check(t, err)
			release()
			if err := <-done; !errors.Is(err, ErrGaveWay) {
				t.Errorf("%s ended with %v", name, err)
			}
		})
	}
}

func TestHolderGivesWayOnlyIfItIsSlowAndWanted(t *testing.T) {
	onWire(t, t.TempDir(), func(t *testing.T, w *wire) {
		var wanted, busy atomic.Bool
		defer Hold(w.ctx, wanted.Load)()
		done := start(func() error {
			for {
				if _, err := w.client.Read(make([]byte, 1)); err != nil {
					return err
				}
				if busy.Load() {
					time.Sleep(patience / 3)
				}
			}
		})
		send := func(pause time.Duration) {
			for range 20 {
				time.Sleep(pause)
				_, err := w.send.Write([]byte{0})
				check(t, err)
			}
		}
		send(time.Minute)
		busy.Store(true)
		send(0)
		wanted.Store(true)
		send(0)
		if err := <-done; !errors.Is(err, ErrGaveWay) || !w.client.GaveWay() {
			t.Errorf("the call ended with %v", err)
		}
	})
}

func TestReceiveReturnsEveryByteWithOrWithoutRoom(t *testing.T) {
	for _, size := range []int{0, 1, pieceSize - 1, pieceSize, pieceSize + 1, 3 * mib} {
		for _, room := range []bool{true, false} {
			disk, want := NewDisk(t.TempDir()), noise(size)
			if !room {
				disk.taken[tenant] = 1 << 60
			}
			_, client := disk.Open(fair.For(t.Context(), tenant), nil)
			body, n, err := client.Receive(bytes.NewReader(want))
			if fits := room || size < pieceSize; fits && (err != nil || n != int64(size)) || !fits && !errors.Is(err, ErrNoRoom) {
				t.Errorf("%d bytes, room %v: got %d and %v", size, room, n, err)
			}
			if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%d bytes, room %v: read %d and %v", size, room, len(got), err)
			}
			client.Close()
		}
	}
}
