package server_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// curl returns a function that calls the workspace API as builder, under a new grant.
func (w *fixture) curl(scope grant.Scope) func(method, path, body string, headers ...string) reply {
	token := w.mint(w.Client, "builder", scope)
	return func(method, path, body string, headers ...string) reply {
		w.t.Helper()
		return w.raw("builder", method, "/v1/workspace/"+path, strings.NewReader(body), append(headers, api.GrantHeader, token)...)
	}
}

func text(content, base string) api.Upload {
	return api.Upload{Body: strings.NewReader(content), Size: int64(len(content)), Base: base}
}

func (w *fixture) content(c *api.Content, err error) string {
	w.t.Helper()
	check(w.t, err)
	defer c.Close()
	return string(must(io.ReadAll(c))(w.t))
}

func TestWritesAreConditional(t *testing.T) {
	w := newFixture(t)
	curl := w.curl(everything)
	first := curl("PUT", "files/a/b", "one").want(t, http.StatusOK, "published").Header.Get("Etag")
	curl("PUT", "files/a/b", "two").want(t, http.StatusPreconditionFailed, "already exists")
	curl("PUT", "files/a/b", "two", "If-Match", first).want(t, http.StatusOK, "published")
	for _, method := range []string{"PUT", "DELETE", "GET"} {
		curl(method, "files/a/b", "", "If-Match", first).want(t, http.StatusPreconditionFailed, "no longer at that version")
	}
	curl("PUT", "files/a/b", "three", "If-Match", "*", "If-None-Match", "*").want(t, http.StatusBadRequest, "If-None-Match")
	want(t, "the file", curl("GET", "files/a/b", "").body, "two")
	curl("PUT", "files/a/b", "", "If-Match", "*").want(t, http.StatusOK, "published")
	want(t, "the emptied file", curl("GET", "files/a/b", "").want(t, http.StatusOK, "").body, "")
	curl("PUT", "files/a", "x").want(t, http.StatusBadRequest, "is a directory")
	curl("DELETE", "files/a/b", "").want(t, http.StatusOK, "published")
	curl("DELETE", "files/a/b", "").want(t, http.StatusNotFound, "no file")

	review := everything
	review.Mode = grant.Review
	w.curl(review)("PUT", "files/c", "x").want(t, http.StatusAccepted, "held")
	wantList(t, "the workspace", w.Paths())
}

func TestACallerUnderReviewBuildsOnWhatItHolds(t *testing.T) {
	w := newFixture(t)
	direct, review := w.Client.Workspace(w.Mint(everything)), everything
	review.Mode = grant.Review
	ws := w.Client.Workspace(w.Mint(review))
	read := func(ws *api.Workspace) string {
		content := must(ws.Open(w.ctx, "a", 0, 0))(t)
		defer content.Close()
		return string(must(io.ReadAll(content))(t))
	}
	base := must(direct.Put(w.ctx, "a", text("start", "")))(t).Version
	held := must(ws.Put(w.ctx, "a", text("first", base)))(t).Version
	want(t, "the held file", read(ws), "first")
	_, err := ws.Put(w.ctx, "a", text("stale", base))
	wantError(t, err, api.CodeConflict, "")
	held = must(ws.Put(w.ctx, "a", text("second", held)))(t).Version
	want(t, "the file held again", read(ws), "second")
	must(ws.Delete(w.ctx, "a", held))(t)
	_, err = ws.Open(w.ctx, "a", 0, 0)
	wantError(t, err, api.CodeNotFound, "")
	want(t, "the published file", read(direct), "start")
}

func TestOneOfManyWritersWinsAndTheRestMayTryAgain(t *testing.T) {
	w := newFixture(t)
	ws := w.Client.Workspace(w.Mint(everything))
	base := must(ws.Put(w.ctx, "a", text("start", "")))(t).Version
	var wins atomic.Int32
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			if _, err := ws.Put(w.ctx, "a", text(fmt.Sprint(i), base)); err == nil {
				wins.Add(1)
			} else {
				wantError(t, err, api.CodeConflict, "")
			}
		})
	}
	wg.Wait()
	want(t, "the number of winners", wins.Load(), 1)
	want(t, "a later write", must(ws.Put(w.ctx, "a", text("end", api.AnyVersion)))(t).Outcome, api.Published)
}

func TestRequestsOfAWriteAndARead(t *testing.T) {
	w := newFixture(t)
	curl := w.curl(everything)
	curl("PUT", "files/first", "").want(t, http.StatusOK, "")
	expect := func(what string, ops ...s3proxy.Op) {
		t.Helper()
		var got []s3proxy.Op
		for _, r := range w.Proxy.Requests(s3proxy.Key("dir")) {
			got = append(got, r.Op)
		}
		wantList(t, what, got, ops...)
		w.Proxy.Forget()
	}
	version := curl("PUT", "files/dir/a", "one").want(t, http.StatusOK, "").Header.Get("Etag")
	expect("a write", s3proxy.Head, s3proxy.Put) // and a listing, which has no key
	got := curl("GET", "files/dir/a", "").want(t, http.StatusOK, "one").Header
	expect("a read", s3proxy.Get)
	want(t, "the version", got.Get("Etag"), version)
	want(t, "the time", got.Get("Last-Modified"), curl("HEAD", "files/dir/a", "").Header.Get("Last-Modified"))
	curl("GET", "files/dir", "").want(t, http.StatusBadRequest, "is a directory")

	w.Proxy.Forget()
	w.curl(reading("first"))("GET", "files/dir/a", "").want(t, http.StatusNotFound, "")
	expect("a hidden read")
}

func TestRanges(t *testing.T) {
	w := newFixture(t)
	w.Put("digits", "0123456789")
	curl := w.curl(reading("**"))
	for header, body := range map[string]string{"2-4": "234", "7-": "789", "-2": "89", "8-99": "89", "-99": "0123456789"} {
		want(t, header, curl("GET", "files/digits", "", "Range", "bytes="+header).want(t, http.StatusPartialContent, "").body, body)
	}
	want(t, "Content-Range", curl("GET", "files/digits", "", "Range", "bytes=2-4").Header.Get("Content-Range"), "bytes 2-4/10")
	for header, status := range map[string]int{"10-": 416, "5-2": 416, "-0": 416, "-": 400, "1-2,4-5": 400, "x": 400} {
		curl("GET", "files/digits", "", "Range", "bytes="+header).want(t, status, "Range")
	}
	want(t, "the length in reply to HEAD", curl("HEAD", "files/digits", "").ContentLength, 10)
}

func TestDownloadPrefetchesAndKeepsItsOrder(t *testing.T) {
	w := newFixture(t)
	data := make([]byte, 3*api.MaxRangeSize+12345)
	must(rand.NewChaCha8([32]byte{}).Read(data))(t)
	w.Put("large", string(data))
	w.Put("empty", "")
	curl := w.curl(reading("**"))
	want(t, "an empty file's ETag being set", curl("GET", "files/empty", "").want(t, http.StatusOK, "").Header.Get("Etag") != "", true)

	// The first part is held back until the store has answered a later one.
	later := make(chan struct{})
	answered := sync.OnceFunc(func() { close(later) })
	w.Proxy.Inject(func(e s3proxy.Exchange) {
		if strings.HasPrefix(e.Request.Header.Get("Range"), "bytes=1-") {
			<-later
		}
		e.Forward()
		answered()
	}, s3proxy.Is(s3proxy.Get), s3proxy.Key("large"))
	got := curl("GET", "files/large", "", "Range", "bytes=1-").want(t, http.StatusPartialContent, "").body
	want(t, "the content being the same", got == string(data[1:]), true)
}

func TestLargeFileOfUnknownLengthUnderAnOddName(t *testing.T) {
	w := newFixture(t)
	data := make([]byte, api.MaxRangeSize+12345)
	must(rand.NewChaCha8([32]byte{}).Read(data))(t)
	const name = "dir/a b+%2e?#é.bin"
	ws := w.Client.Workspace(w.Mint(everything))
	written := must(ws.Put(w.ctx, name, api.Upload{Body: bytes.NewReader(data), Size: -1}))(t)
	want(t, "the digest", written.SHA256, fmt.Sprintf("%x", sha256.Sum256(data)))
	wantList(t, "the workspace", w.Paths(), name)
	want(t, "the content being the same", w.content(ws.Open(w.ctx, name, 0, 0)) == string(data), true)
	want(t, "a part", w.content(ws.Open(w.ctx, name, api.MaxRangeSize-2, 4)), string(data[api.MaxRangeSize-2:][:4]))

	small := w.Client.Workspace(w.Mint(grant.Scope{Disk: 1 << 20}))
	for _, size := range []int64{-1, int64(len(data))} {
		wantError(t, errOf(small.Put(w.ctx, "outputs/x", api.Upload{Body: bytes.NewReader(data), Size: size})), api.CodeInvalid, "--disk")
	}
}

func TestWorkspaceCallsPassTheGateAndAreOneRun(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.LostAfter = grant.Duration(200 * time.Millisecond) })
	for _, path := range []string{"src/a.go", "src/lib/b.go", "src/key.pem", "hidden/c.go"} {
		w.Put(path, "// TODO\n")
	}
	scope := grant.Scope{Read: []string{"src"}, Deny: []string{"*.pem"}}
	curl := w.curl(scope)
	id := curl("GET", "files/src/a.go", "").want(t, http.StatusOK, "TODO").Header.Get(api.RunHeader)
	for _, path := range []string{"src/key.pem", "src/none.pem", "hidden/c.go", "hidden"} {
		curl("GET", "files/"+path, "").want(t, http.StatusNotFound, "there is no file")
	}
	for _, path := range []string{"src/../hidden/c.go", "src/%2e%2e/hidden/c.go", "src//a.go", "src%2f..%2fhidden%2fc.go", "src/%00", "%ff", ""} {
		curl("GET", "files/"+path, "").want(t, http.StatusBadRequest, "invalid")
		curl("PUT", "files/outputs/"+path, "x").want(t, http.StatusBadRequest, "invalid")
	}
	curl("PUT", "files/src/new.go", "x").want(t, http.StatusForbidden, "--write src")
	curl("DELETE", "files/src/a.go", "").want(t, http.StatusForbidden, "src/a.go")
	curl("PUT", "files/outputs/mine", "mine").want(t, http.StatusOK, "published")
	curl("GET", "files/outputs/mine", "").want(t, http.StatusOK, "mine")
	w.curl(scope)("GET", "files/outputs/mine", "").want(t, http.StatusNotFound, "")
	want(t, "the number of matches", strings.Count(curl("GET", "search?pattern=todo&ignore_case=1&glob=*.go", "").body, "TODO"), 2)
	curl("GET", "search?pattern=(", "").want(t, http.StatusBadRequest, "")
	curl("GET", "list?dir=src/", "").want(t, http.StatusOK, "src/a.go")
	w.raw("builder", "GET", "/v1/workspace/list", nil).want(t, http.StatusBadRequest, api.GrantHeader)

	list := func(recursive bool) (paths []string) {
		check(t, w.Remote("builder").As(id).Workspace().List(w.ctx, "src", recursive, func(e api.Entry) error {
			paths = append(paths, e.Path)
			return nil
		}))
		return slices.Sorted(slices.Values(paths))
	}
	wantList(t, "the listing", list(false), "src/a.go", "src/lib")
	wantList(t, "the recursive listing", list(true), "src/a.go", "src/lib", "src/lib/b.go")

	log := w.events(id)
	for kind, path := range map[receipt.Kind]string{receipt.Served: "src/a.go", receipt.Refused: "src/new.go", receipt.Published: "outputs/mine"} {
		if !slices.ContainsFunc(log, func(e receipt.Event) bool { return e.Kind == kind && e.Path == path }) {
			t.Errorf("the log lacks %s %s", kind, path)
		}
	}
	run := must(w.Client.FindRun(w.ctx, id))(t)
	want(t, "the run's state", run.State, api.StateRunning)
	must(w.Client.Revoke(w.ctx, run.Grant))(t)
	eventually(t, "the run to end with its grant", func() bool { return must(w.Client.FindRun(w.ctx, id))(t).State == api.StateFinished })
}

func TestArtifacts(t *testing.T) {
	w := newFixture(t)
	outer := w.Client.Workspace(w.Mint(reading("team/outputs")))
	w.Workspace.Prefix = "team"
	curl := w.curl(grant.Scope{})
	curl("PUT", "artifacts/eval/scores", "a,b", "Content-Type", "text/csv").want(t, http.StatusOK, "published")
	curl("PUT", "artifacts/x", "", "Content-Type", "text/csv; oops").want(t, http.StatusBadRequest, "not a media type")
	curl("PUT", "artifacts/..%2fx", "").want(t, http.StatusBadRequest, "invalid")
	curl("PUT", "files/outputs/plain", "x").want(t, http.StatusOK, "")
	curl("GET", "artifacts/plain", "").want(t, http.StatusNotFound, "not written as an artifact")
	w.curl(grant.Scope{Mode: grant.ReadOnly})("PUT", "artifacts/x", "").want(t, http.StatusForbidden, "")

	sum := sha256.Sum256([]byte("a,b"))
	header := curl("GET", "artifacts/eval/scores", "").want(t, http.StatusOK, "a,b").Header
	want(t, "the media type", header.Get("Content-Type"), "text/csv")
	want(t, "the digest", header.Get("Repr-Digest"), "sha-256=:"+base64.StdEncoding.EncodeToString(sum[:])+":")

	listed := must(outer.Artifacts(w.ctx))(t)
	if len(listed) != 1 || listed[0].Name != "eval/scores" || listed[0].Path != "team/outputs/eval/scores" || listed[0].SHA256 != fmt.Sprintf("%x", sum) {
		t.Errorf("a reader is shown %+v", listed)
	}
	want(t, "what another run's drop box shows", w.curl(grant.Scope{})("GET", "artifacts", "").body, "[]\n")
	w.Put("outputs/eval/scores", "tampered")
	want(t, "the artifacts after an outside write", len(must(outer.Artifacts(w.ctx))(t)), 0)
}
