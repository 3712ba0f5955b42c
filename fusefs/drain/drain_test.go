package drain

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDelay(t *testing.T, name string) *Delay {
	d, err := NewDelay(name)
	must(t, err)
	t.Cleanup(d.Release)
	return d
}

func TestAllWaitsForADelayThatBeginsMeanwhile(t *testing.T) {
	newDelay(t, "ended").Release()
	first := newDelay(t, "first")
	var asked []string
	done := make(chan error)
	go func() { done <- All(t.Context(), func(name string) { asked = append(asked, name) }) }()

	<-first.Asked()
	late := newDelay(t, "late")
	first.Release()
	select {
	case err := <-done:
		t.Fatalf("All returned %v while a delay was held", err)
	case <-late.Asked():
	}
	late.Release()
	must(t, <-done)
	if !slices.Equal(asked, []string{"first", "late"}) {
		t.Errorf("All asked %q", asked)
	}
}

func TestAllNamesWhatHasNotEnded(t *testing.T) {
	for when, interrupt := range map[string]func(*Delay, context.CancelFunc){
		"before it is asked": func(_ *Delay, cancel context.CancelFunc) { cancel() },
		"after it is asked": func(d *Delay, cancel context.CancelFunc) {
			go func() {
				<-d.Asked()
				cancel()
			}()
		},
	} {
		t.Run(when, func(t *testing.T) {
			d := newDelay(t, "slow")
			ctx, cancel := context.WithCancel(t.Context())
			err := All(ctx, func(string) { interrupt(d, cancel) })
			if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "slow has not ended") {
				t.Errorf("All returned %v", err)
			}
		})
	}
}

func TestOnlyRootCanAsk(t *testing.T) {
	d := newDelay(t, "run")
	must(t, syscall.Seteuid(1000))
	conn, err := net.Dial("unix", prefix+"run")
	must(t, errors.Join(err, syscall.Seteuid(0)))
	defer conn.Close()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_, _ = io.Copy(io.Discard, conn)
	}()
	select {
	case <-d.Asked():
		t.Error("a user other than root ended the run")
	case <-closed:
	}
}
