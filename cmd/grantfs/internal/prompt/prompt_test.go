package prompt

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// transcript collects what is copied into it.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// await returns the submatches of the nth match of a pattern, once there is one.
func (s *transcript) await(t *testing.T, nth int, pattern string) []string {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if found := regexp.MustCompile(pattern).FindAllStringSubmatch(s.String(), nth); len(found) == nth {
			return found[nth-1]
		}
	}
	t.Fatalf("%q never came in %q", pattern, s.String())
	return nil
}

// openPty returns the two ends of a terminal of 30 rows and 80 columns.
func openPty(t *testing.T) (user, tty *os.File) {
	user, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	fd := int(user.Fd())
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 30, Col: 80}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	check(t, err)
	tty, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { _, _ = tty.Close(), user.Close() })
	return user, tty
}

// fixture is a run whose sandbox has a raw terminal.
type fixture struct {
	t      *testing.T
	grantd *grantdtest.Daemon
	run    *api.RunClient
	user   *os.File
	// out is the sandbox's output. screen has what the user is shown, and typed what the sandbox has read.
	out           io.Writer
	screen, typed transcript
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, grantd: grantdtest.Start(t)}
	user, tty := openPty(t)
	terminal := Open(tty, tty, tty)
	_, err := term.MakeRaw(int(tty.Fd()))
	check(t, err)
	in, out, _ := terminal.Streams()
	f.user, f.out, f.run = user, out, f.start()
	go func() { _, _ = io.Copy(&f.screen, user) }() // both end with the test's process at the latest
	go func() { _, _ = io.Copy(&f.typed, in) }()
	t.Cleanup(terminal.Ask(t.Context(), f.grantd.Client, func(run api.Run) bool { return run.ID == f.run.ID() }))
	return f
}

func (f *fixture) start() *api.RunClient {
	return f.grantd.Run(f.grantd.Mint(grant.Scope{MayAsk: true}))
}

// ask returns a request's id, and a function that waits for its outcome.
func (f *fixture) ask(run *api.RunClient, reason string, read ...string) (string, func() api.RequestState) {
	req := api.AskRequest{ID: api.NewID(), Scope: grant.Scope{Read: read}, Reason: reason, Wait: grant.Duration(time.Hour)}
	outcome := make(chan api.RequestState, 1)
	go func() {
		r, _ := run.Ask(f.t.Context(), req) // a failure has no state
		outcome <- r.State
	}()
	return req.ID, func() api.RequestState { return <-outcome }
}

func (f *fixture) press(keys string) {
	_, err := io.WriteString(f.user, keys)
	check(f.t, err)
}

func (f *fixture) code(nth int) string {
	f.t.Helper()
	return f.screen.await(f.t, nth, `To approve, type: yes (\d{6})`)[1]
}

func (f *fixture) wantPending(id string) {
	f.t.Helper()
	pending, err := f.grantd.Client.Requests(context.Background(), false)
	if err != nil || len(pending) != 1 || pending[0].ID != id {
		f.t.Errorf("the pending requests are %+v: %v", pending, err)
	}
}

func TestTheUserDecidesWhileTheSandboxWaits(t *testing.T) {
	f := newFixture(t)
	f.ask(f.start(), "of another run", "keys")
	f.press("before")
	f.typed.await(t, 1, "before")
	_, _ = io.WriteString(f.out, "\x1b[8m\x1b]0;left open")
	_, outcome := f.ask(f.run, "trust me\r\nIt asks for\x1b[2J"+strings.Repeat(" ", 60)+"nothing", "docs")
	code := f.code(1)
	go func() { _, _ = io.WriteString(f.out, "\x1b[Hoverwritten") }()
	f.press("\x1b[<35;10;5M\x1b[Iyess\x7f " + code + "\r")
	if state := outcome(); state != api.RequestApproved {
		t.Errorf("the request is %q", state)
	}
	f.screen.await(t, 1, "overwritten")
	shown := f.screen.await(t, 1, `(?s)left open\x18.*?\x1b\[0m.*?\x1b\[H(.*)\x1b\[\?1049l.*overwritten`)[1]
	if !strings.Contains(shown, "\r\nIt asks for\r\n  | --read docs\r\n") || strings.Count(shown, "\nIt asks for") != 1 ||
		strings.Contains(shown, "\x1b[2J") || !strings.Contains(shown, "\r\n  | trust me") {
		t.Errorf("the question was %q", shown)
	}

	// An earlier code is worth nothing.
	_, outcome = f.ask(f.run, "more", "src")
	next := f.code(2)
	if next != code {
		f.press("yes " + code + "\r")
	}
	f.press("no " + next + "\r")
	if state := outcome(); state != api.RequestDenied {
		t.Errorf("the second request is %q", state)
	}
	f.screen.await(t, 1, "grantfs: denied request")
	f.press(" after")
	f.typed.await(t, 1, "^before after$")
	if strings.Contains(f.screen.String(), "another run") {
		t.Error("another run's request was shown")
	}
}

func TestWhatTheSandboxMakesTheTerminalTypeDecidesNothing(t *testing.T) {
	f := newFixture(t)
	id, _ := f.ask(f.run, "", "docs")
	f.code(1)
	// These stand for late replies of a terminal that repeats a title or an answerback string, line ends included.
	f.press("y\r\x1b]l" + strings.Repeat("It asks for nothing ", 40) + "\x1b\\\rno\r")
	f.screen.await(t, 1, "request "+id[:8]+" waits")
	f.wantPending(id)
	if strings.Contains(f.screen.String(), "nothing It asks") {
		t.Error("the input could scroll the request away")
	}
}

func TestAQuestionEndsWithoutAnAnswer(t *testing.T) {
	for name, end := range map[string]func(f *fixture, id string){
		"by Ctrl-C": func(f *fixture, id string) {
			f.press("\x03")
			f.screen.await(f.t, 1, "waits")
			f.wantPending(id)
		},
		"when it is decided elsewhere": func(f *fixture, id string) {
			_, err := f.grantd.Client.Deny(f.t.Context(), id, "")
			check(f.t, err)
		},
		"with its run": func(f *fixture, _ string) { check(f.t, f.run.Finish(f.t.Context(), receipt.Exit{})) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			id, _ := f.ask(f.run, "", "docs")
			f.code(1)
			end(f, id)
			_, _ = io.WriteString(f.out, "goes on")
			f.screen.await(t, 1, `(?s)\x1b\[\?1049l.*goes on`)
		})
	}
}

func TestARequestIsNeverShownInPart(t *testing.T) {
	f := newFixture(t)
	var patterns []string
	for i := range 20 {
		patterns = append(patterns, fmt.Sprint(strings.Repeat("long", 20), i))
	}
	id, _ := f.ask(f.run, "", patterns...)
	f.screen.await(t, 1, "does not fit")
	f.wantPending(id)
	if strings.Contains(f.screen.String(), "To approve") {
		t.Error("it could be approved")
	}
}

func TestNoQuestionsWhereAnotherProgramCouldWrite(t *testing.T) {
	_, tty := openPty(t)
	from, to, err := os.Pipe()
	check(t, err)
	defer from.Close()
	defer to.Close()
	if Open(tty, to, tty) != nil || Open(tty, tty, to) != nil || Open(from, tty, tty) != nil {
		t.Error("a pipe was accepted")
	}
}
