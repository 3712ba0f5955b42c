package files

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/grantfs/grantfs/shim/envd"
)

// The tests in integration cover what the JavaScript SDK does. These cover what it does not, and failures.

type fixture struct {
	*testing.T
	mux *http.ServeMux
}

// serve serves a directory with a file, a, that only root may read.
func serve(t *testing.T) fixture {
	dir, err := os.MkdirTemp("", "files") // t.TempDir is closed to other users
	f := fixture{t, http.NewServeMux()}
	f.must(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Chdir(dir)
	f.must(os.Chmod(dir, 0o777))
	f.must(os.WriteFile("a", []byte("0123456789"), 0o600))
	Register(f.mux)
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// do returns the status and the body of a reply. header has names and values in turn.
func (f fixture) do(method, target string, body io.Reader, header ...string) string {
	r, w := httptest.NewRequest(method, target, body), httptest.NewRecorder()
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	f.mux.ServeHTTP(w, r)
	return fmt.Sprintf("%d %s", w.Code, w.Body)
}

func (f fixture) call(procedure, request string) string {
	return f.do("POST", procedure, strings.NewReader(request), "Content-Type", "application/json")
}

func (f fixture) expect(got string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			f.Errorf("got %.300s, want %s in it", got, part)
		}
	}
}

func TestDownloads(t *testing.T) {
	f := serve(t)
	f.must(syscall.Mkfifo("fifo", 0o600))
	f.expect(f.do("GET", "/files?path=a", nil, "Range", "bytes=2-4", "Accept-Encoding", "gzip"), "206 234")
	f.expect(f.do("GET", "/files?path=/proc/self/status", nil), "200 Name:")
	f.expect(f.do("GET", "/files?path=fifo", nil), "400 ", "not a regular file")
	f.expect(f.do("GET", "/files?path=.", nil), "400 ", "is a directory")
	f.expect(f.do("GET", "/files?path=b", nil), `404 {"code":404`, "no such file")
}

func TestCallsActAsTheirUser(t *testing.T) {
	f := serve(t)
	f.expect(f.do("GET", "/files?path=a&username=nobody", nil), "403 ", "permission denied")
	f.expect(f.do("GET", "/files?path=a&username=no-such", nil), "400 ", "no such user")
	f.expect(f.do("POST", "/files?path=d/b&username=nobody", strings.NewReader("b")), "200 ")
	f.expect(f.call(envd.FilesystemStat, `{"path":"d"}`), `"owner":"nobody"`)
	f.expect(f.do("GET", "/files?path=a", nil), "200 0123456789")
}

func TestAFailedRequestLosesNothing(t *testing.T) {
	f := serve(t)
	for _, size := range []int{1, 2 * maxInMemory} {
		for _, name := range []string{"a", "new"} {
			cut := io.MultiReader(strings.NewReader(strings.Repeat("x", size)), iotest.ErrReader(io.ErrUnexpectedEOF))
			f.expect(f.do("POST", "/files?path="+name, cut), "400 ", "unexpected EOF")
		}
	}
	f.expect(f.do("POST", "/files?path=a", strings.NewReader("plain"), "Content-Encoding", "gzip"), "400 ", "gzip")
	f.expect(f.call(envd.FilesystemRemove, `{}`), "400 ", "names no file")
	f.expect(f.call(envd.FilesystemMove, `{"source":"missing","destination":"new/b"}`), "404 ")
	f.expect(f.do("GET", "/files?path=a", nil), "200 0123456789")
	f.expect(f.call(envd.FilesystemStat, `{"path":"new"}`), "404 ")

	large := strings.Repeat("x", 2*maxInMemory)
	f.expect(f.do("POST", "/files?path=a", strings.NewReader(large)), "200 ")
	f.expect(f.do("GET", "/files?path=a", nil), "200 "+large)
}

func TestAPolledWatchFollowsDirectories(t *testing.T) {
	f := serve(t)
	watcher := strings.TrimPrefix(f.call(envd.FilesystemCreateWatcher, `{"path":".","recursive":true,"include_entry":true}`), "200 ")
	var seen []string
	await := func(want string) {
		t.Helper()
		for deadline := time.Now().Add(2 * time.Minute); !slices.Contains(seen, want); time.Sleep(time.Millisecond) {
			var res struct{ Events []struct{ Name, Type string } }
			f.must(json.Unmarshal([]byte(strings.TrimPrefix(f.call(envd.FilesystemGetWatcherEvents, watcher), "200 ")), &res))
			for _, event := range res.Events {
				seen = append(seen, strings.TrimPrefix(event.Type, "EVENT_TYPE_")+" "+event.Name)
			}
			if time.Now().After(deadline) {
				t.Fatalf("no %s in %q", want, seen)
			}
		}
	}
	f.must(os.MkdirAll("d/e", 0o700))
	f.must(os.WriteFile("d/e/f", nil, 0o600))
	await("CREATE d/e/f")
	f.must(os.Rename("d", "moved"))
	await("RENAME d")
	await("CREATE moved/e/f")
	f.must(os.Remove("moved/e/f"))
	await("REMOVE moved/e/f")
	f.expect(f.call(envd.FilesystemRemoveWatcher, watcher), "200 ")
	f.expect(f.call(envd.FilesystemGetWatcherEvents, watcher), "404 ")
	f.expect(f.call(envd.FilesystemCreateWatcher, `{"path":"a"}`), "400 ", "not a directory")
}

func TestWatchesAreLimited(t *testing.T) {
	f := serve(t)
	for range maxWatches {
		watcher := strings.TrimPrefix(f.call(envd.FilesystemCreateWatcher, `{}`), "200 ")
		defer f.call(envd.FilesystemRemoveWatcher, watcher)
	}
	f.expect(f.call(envd.FilesystemCreateWatcher, `{}`), "429 ", "which is the limit")
}
