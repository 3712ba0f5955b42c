package transfer_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// relay makes d's client go through a socket whose connections cut breaks.
func relay(t *testing.T, d *grantdtest.Daemon) (cut func()) {
	socket := d.Node.Grantd + ".relay"
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	check(t, err)
	t.Cleanup(func() { check(t, listener.Close()) })
	var conns sync.Map
	pass := func(to, from net.Conn) {
		conns.Store(to, nil)
		_, _ = io.Copy(to, from) // the client reports a broken connection
		_ = to.Close()
	}
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			if out, err := new(net.Dialer).DialContext(t.Context(), "unix", d.Node.Grantd); err == nil {
				go pass(in, out)
				go pass(out, in)
			}
		}
	}()
	d.Client, err = api.New(socket)
	check(t, err)
	return func() {
		for conn := range conns.Range {
			_ = conn.(net.Conn).Close() // it may have ended
		}
	}
}

func TestATransferOutlastsOutagesThatAreFurtherApartThanItsRetryLimit(t *testing.T) {
	const files, size, retry = 64, 128 << 10, 500 * time.Millisecond
	d := grantdtest.Start(t)
	cut := relay(t, d)
	dir := localDir(t, "0", noise(size))
	for i := 1; i < files; i++ {
		check(t, dir.WriteFile(fmt.Sprint(i), noise(size), 0o644))
	}
	// The connection breaks after a quarter of the bytes and, on the next attempt, after five eighths.
	twoOutages := func() transfer.Options {
		outages := 0
		return transfer.Options{Progress: func(done, total int64) {
			if outages < 2 && done > total*int64(2+3*outages)/8 {
				time.Sleep(time.Duration(outages) * retry)
				outages++
				cut()
			}
		}}
	}
	s := open(t, d, transfer.Limits{Retry: retry})
	imported, err := s.Import(t.Context(), dir, twoOutages())
	if err != nil || imported.Files != files {
		t.Fatalf("the import gave %+v, %v", imported, err)
	}
	exported, err := s.Export(t.Context(), t.TempDir(), twoOutages())
	if err != nil || exported.Files != files {
		t.Errorf("the export gave %+v, %v", exported, err)
	}
}

func TestEventsThatGrantdLostAreSentAgain(t *testing.T) {
	t.Parallel()
	var state string
	d := grantdtest.Start(t, func(c *grantd.Config) { state, c.Ledger = c.StateDir, "" })
	s := open(t, d, transfer.Limits{})
	record := func(target string) {
		check(t, s.Record(t.Context(), receipt.Event{Kind: receipt.Called, Target: target}))
	}
	record("kept")

	// A power cut takes the ledger's last transactions.
	ledger := filepath.Join(state, "grantd", "ledger.db")
	lose := func(target string) {
		d.Stop()
		flushed, err := os.ReadFile(ledger)
		check(t, err)
		d.Restart()
		record(target)
		d.Stop()
		check(t, os.WriteFile(ledger, flushed, 0o600))
		d.Restart()
	}
	lose("lost")
	record("later")
	lose("last")
	check(t, s.Close(t.Context(), nil))

	var got []string
	check(t, d.Client.Events(t.Context(), s.ID(), func(e receipt.Event) error {
		got = append(got, e.Target)
		return nil
	}))
	if !slices.Equal(got, []string{"kept", "lost", "later", "last"}) {
		t.Errorf("the log has %q", got)
	}
}
