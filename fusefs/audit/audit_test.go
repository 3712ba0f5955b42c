package audit

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func setUp(t *testing.T) (*Log, *grant.Rules) {
	log, err := Open(filepath.Join(t.TempDir(), "events"))
	check(t, err)
	t.Cleanup(func() { log.Close() })
	rules, err := (&grant.Claims{Mode: grant.Direct, Write: []string{"out"}}).Rules()
	check(t, err)
	return log, rules
}

func lines(t *testing.T, l *Log) (got []string) {
	file, err := os.Open(l.file.Name())
	check(t, err)
	defer file.Close()
	var at cursor
	for r := bufio.NewReader(file); ; {
		e, err := at.next(r)
		if err != nil {
			return got
		}
		got = append(got, fmt.Sprintf("%d %s %s +%d %s", e.Seq, e.Kind, e.Path, e.Repeats, e.Hint))
	}
}

func TestRepeatsAreCounted(t *testing.T) {
	log, rules := setUp(t)
	for range 5 {
		if !log.Check(rules, grant.Write, "out/a", false) || log.Check(rules, grant.Write, "src/a", false) {
			t.Fatal("wrong decision")
		}
	}
	check(t, log.AppendCounts())
	want := []string{"1 refused src/a +0 --write src", "2 refused src/a +3 --write src"}
	if got := lines(t, log); !slices.Equal(got, want) || log.Refusals()[0].Repeats != 4 {
		t.Errorf("got %q and %+v, want %q", got, log.Refusals(), want)
	}
}

func TestRefusalsAreBounded(t *testing.T) {
	log, rules := setUp(t)
	for i := range receipt.Refused.Limit() + 500 {
		log.Check(rules, grant.Read, fmt.Sprint("probe", i), false)
	}
	if n, latest := len(lines(t, log)), log.Refusals()[0]; n != receipt.Refused.Limit()+1 || latest.Repeats != 499 {
		t.Errorf("the log has %d events, and ends with %+v", n, latest)
	}
}

func TestNumberingGoesOnAfterATornEvent(t *testing.T) {
	log, _ := setUp(t)
	check(t, log.Append(receipt.Event{Kind: receipt.Read, Path: "a", Version: "first"}))
	check(t, log.Append(receipt.Event{Kind: receipt.Read, Path: "torn", Version: "second"}))
	_, err := log.file.WriteAt([]byte{0, 0}, log.file.Size-2)
	check(t, err)
	again, err := Open(log.file.Name())
	check(t, err)
	defer again.Close()
	check(t, again.Append(receipt.Event{Kind: receipt.Read, Path: "b"}))
	if got, want := lines(t, again), []string{"1 read a +0 ", "2 read b +0 "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEventsReadBackAcrossWindows(t *testing.T) {
	log, _ := setUp(t)
	var want []receipt.Event
	for i := range 3000 {
		e := receipt.Event{Kind: receipt.Read, Path: strings.Repeat("é\n", i%500) + fmt.Sprint(i), Version: `"v"`, Size: int64(i)}
		if i%1000 == 1 {
			e = receipt.Event{Kind: receipt.Exec, Process: &receipt.Process{Command: []string{strings.Repeat("x", 2<<20)}}}
		}
		check(t, log.Append(e))
		want = append(want, e)
	}
	var at cursor
	r := bufio.NewReader(io.NewSectionReader(&log.file, 0, log.file.Size))
	for i, e := range want {
		got, err := at.next(r)
		check(t, err)
		e.Witness, e.Seq, e.Time = receipt.Node, int64(i+1), got.Time
		if !reflect.DeepEqual(got, e) || time.Since(got.Time).Abs() > time.Hour {
			t.Fatalf("got %.200v, want %.200v", got, e)
		}
	}
}

func TestUnknownFormatIsRefused(t *testing.T) {
	log, _ := setUp(t)
	check(t, log.file.Append([]byte{9}))
	if _, err := Open(log.file.Name()); err == nil || !strings.Contains(err.Error(), "format 9") {
		t.Errorf("got %v", err)
	}
}

func TestOnceFailsIfTheEventCannotBeWritten(t *testing.T) {
	log, _ := setUp(t)
	for _, fail := range []func() error{
		func() error { return log.file.Truncate(0) }, // the mapping faults, as it does on a full disk
		log.Close,
	} {
		check(t, fail())
		if log.Once(receipt.Event{Kind: receipt.Read, Path: "a"}) == nil {
			t.Fatal("an action went unrecorded")
		}
	}
}

func BenchmarkFirstRead(b *testing.B) {
	log, err := Open(filepath.Join(b.TempDir(), "events"))
	if err != nil {
		b.Fatal(err)
	}
	defer log.Close()
	for i := 0; b.Loop(); i++ {
		log.logged[receipt.Read] = 0 // stay below the limit, past which reads are only counted
		if err := log.Once(receipt.Event{Kind: receipt.Read, Path: fmt.Sprint("src/package/file", i), Version: "0123456789abcdef0123456789abcdef"}); err != nil {
			b.Fatal(err)
		}
	}
}
