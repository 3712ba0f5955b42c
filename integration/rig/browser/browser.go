// Package browser drives Debian 13's Chromium inside a rig. Its methods wait until they can act, and end the test if they
// never can.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/grantfs/grantfs/integration/rig"
)

// launcher runs Chromium among the libraries and settings that `make tools` has unpacked with it.
const launcher = `#!/usr/bin/env -S unshare --mount sh -e
mount --bind /var/cache/grantfs-test/trixie/etc /etc
mount --bind /var/cache/grantfs-test/trixie/usr /usr
exec /usr/lib/chromium/chromium "$@"
`

// Tab is the one tab of a browser.
type Tab struct {
	t   testing.TB
	r   *rig.Rig
	ctx context.Context
}

// Start starts a browser with an empty profile, which ends with the test. It accepts any certificate, and resolves no name.
func Start(t testing.TB, r *rig.Rig) *Tab {
	t.Helper()
	// Chromium makes a socket in the temporary directory, which therefore needs a short name.
	home, err := os.MkdirTemp("/run", "chromium")
	r.Check(err)
	program := filepath.Join(r.TempDir(), "chromium")
	r.Check(os.WriteFile(program, []byte(launcher), 0o755))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.Env("HOME="+home, "TMPDIR="+home), chromedp.UserDataDir(home),
		chromedp.NoSandbox, chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(stop)
	return open(allocator, t, r)
}

// open fails the test for each exception, and each breach of a content security policy.
func open(parent context.Context, t testing.TB, r *rig.Rig) *Tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(parent)
	b := &Tab{t, r.For(t), ctx}
	var reading sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // the rig reports a process that stays
		cancel()
		reading.Wait()
	})
	b.do()
	messages := chromedp.Console(ctx)
	reading.Go(func() {
		for m, err := range messages {
			if err == nil && (m.Type == chromedp.ConsoleException || m.Source == "security") {
				t.Errorf("the browser says: %s", m.Text)
			}
		}
	})
	return b
}

// For returns the same tab, reporting to a subtest.
func (b *Tab) For(t testing.TB) *Tab { return &Tab{t, b.r.For(t), b.ctx} }

func (b *Tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.r.Check(chromedp.Do(b.ctx, steps...))
}

// Open loads an address.
func (b *Tab) Open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// invocation returns JavaScript that calls the body of an async function, in which args are $0, $1 and so on, and
// find(SELECTOR, TEXT) is the first matching element that contains the text.
func invocation(body string, args []string) string {
	const find = `const find = (selector, text = "") => [...document.querySelectorAll(selector)].find((e) => e.textContent.includes(text));`
	encoded, _ := json.Marshal(append([]string{}, args...)) // strings always encode
	return fmt.Sprintf(`(async ($0, $1, $2) => { %s %s })(...%s).then(String)`, find, body, encoded)
}

// Eval runs the body of a function, as invocation describes, and returns its result as text.
func (b *Tab) Eval(body string, args ...string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](invocation(body, args), chromedp.EvalAwaitPromise))
	b.r.Check(err)
	return result
}

// Until runs the body of a function until it returns true.
func (b *Tab) Until(body string, args ...string) {
	b.t.Helper()
	done := false
	defer func() {
		if !done {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`location.href + "\n" + document.body.innerText`)) // only to explain
			b.t.Logf("the page: %.8000q", text)
		}
	}()
	b.r.Eventually(fmt.Sprintf("%q in the browser: %s", args, strings.TrimSpace(body)), func() bool {
		// This also fails while the tab goes from one page to another.
		result, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](invocation(body, args), chromedp.EvalAwaitPromise))
		return result == "true"
	})
	done = true
}

// Shows waits until, for each of texts, some element that matches selector contains it.
func (b *Tab) Shows(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.Until(`return !!find($0, $1)`, selector, text)
	}
}

// Lacks waits until no element that matches selector contains text.
func (b *Tab) Lacks(selector, text string) {
	b.t.Helper()
	b.Until(`return !find($0, $1)`, selector, text)
}

// unlessBusy makes an action wait for the page to finish the one before.
const unlessBusy = `if (find("[aria-busy]")) return false;`

// Press clicks the button, link or label with that caption, in the first element that matches selector and contains text.
func (b *Tab) Press(selector, text, caption string) {
	b.t.Helper()
	b.Until(unlessBusy+`const control = [...find($0, $1).querySelectorAll("button, a, label")].find((e) => e.textContent.trim() === $2);
		if (control.ariaDisabled || !control.checkVisibility()) return false;
		control.click();
		return true`, selector, text, caption)
}

// Tick ticks the first box in the first element that matches selector and contains text.
func (b *Tab) Tick(selector, text string) {
	b.t.Helper()
	b.Until(unlessBusy+`const box = find($0, $1).querySelector("input[type=checkbox]"); box.click(); return box.checked`, selector, text)
}

// Fill replaces the text of a field, and leaves the focus there.
func (b *Tab) Fill(selector, text string) {
	b.t.Helper()
	b.Until(unlessBusy+`const field = find($0); field.focus(); field.value = $1; return true`, selector, text)
}

// Keys presses keys, which package chromedp/kb names.
func (b *Tab) Keys(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// Screen sets the size of the window, and whether the system is light or dark.
func (b *Tab) Screen(width, height int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	b.r.Check(err)
}

// Screenshot writes a PNG of the whole page.
func (b *Tab) Screenshot(file string) {
	b.t.Helper()
	image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	b.r.Check(err)
	b.r.Check(os.WriteFile(file, image, 0o644))
}
