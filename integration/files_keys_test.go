package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func wantFiles(t *testing.T, m *rig.Mount, want ...string) {
	t.Helper()
	got := strings.Split(strings.TrimSuffix(m.Sh(`find . -type f -printf '%P\0'`).Exits(0).Stdout, "\x00"), "\x00")
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("find shows %q, want %q", got, want)
	}
}

func TestFilesKeysOfOtherTools(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("marked/", "")
	r.Put("empty/", "")
	keys := []string{
		"no/marker/above", "marked/file", "plus+sign/a+b", "100%25/%zz", " two  spaces / x ", "what?/#1&<x>",
		"caf\u00e9", "cafe\u0301", "new\nline", "..dots/...",
	}
	for _, key := range keys {
		r.Put(key, "body of "+key)
	}
	m := r.Mount("--grant", mintFull(r))
	wantFiles(t, m, keys...)
	m.Sh("test -d empty").OK()
	for _, key := range keys {
		r.WriteFile(m.Path(key), r.ReadFile(m.Path(key))+", changed")
	}
	m.Unmount().OK()

	r.EmptyCache()
	m = r.Mount("--grant", mintFull(r))
	var renamed []string
	for _, key := range keys {
		r.Check(os.Rename(m.Path(key), m.Path(key+"+ 2")))
		renamed = append(renamed, key+"+ 2")
	}
	m.Unmount().OK()
	for i, key := range keys {
		r.Holds(renamed[i], "body of "+key+", changed")
	}
	wantKeys(t, r, append(renamed, "marked/", "empty/")...)
}

func TestFilesKeysThatAreNoPaths(t *testing.T) {
	r := rig.New(t, rig.Options{})
	store := useFlatStore(r)
	ordinary := []string{"a/b", "odd/sibling"}
	odd := []string{"a", "odd//double", "odd/../up", "odd/./here", "odd/" + strings.Repeat("n", 256)}
	for _, key := range slices.Concat(ordinary, odd) {
		store.put(key, "body of "+key)
	}

	m := r.Mount("--grant", mintFull(r))
	wantFiles(t, m, ordinary...)
	m.Sh("printf ', changed' >> a/b; cat odd/sibling").Prints("body of odd/sibling")
	m.Sync().OK()
	m.Sh("rm odd/sibling; rmdir --ignore-fail-on-non-empty odd").OK()
	m.Unmount().OK()

	if got := store.get("a/b"); got != "body of a/b, changed" {
		t.Errorf("a/b holds %q", got)
	}
	for _, key := range odd {
		if got := store.get(key); got != "body of "+key {
			t.Errorf("%q holds %q", key, got)
		}
	}
	var record struct{ Skipped []receipt.Event }
	r.Check(json.Unmarshal([]byte(r.Grantfs("runs", "show", "--json", "last").OK()), &record))
	for _, start := range []string{"a", "odd//", "odd/../", "odd/./", "odd/…"} { // each key is reported only up to its unusable segment
		if !slices.ContainsFunc(record.Skipped, func(e receipt.Event) bool { return e.Path == start && e.Reason != "" }) {
			t.Errorf("the run's record does not report %q, only %+v", start, record.Skipped)
		}
	}
}

func TestFilesEveryGetAgreesOnAFileBesideADirectory(t *testing.T) {
	r := rig.New(t, rig.Options{})
	store := useFlatStore(r)
	for _, key := range []string{"a", "a/b", "dir/c"} {
		store.put(key, "body of "+key)
	}
	curl := `curl -s --unix-socket /run/grantfs/grantd.sock -H '` + api.GrantHeader + `: ` + r.Mint("--read", "/") + `' -w ' %{http_code}' `
	const files = " http://grantd/v1/workspace/files/"
	r.Sh("/", curl+files+"a").Prints("body of a 200")
	r.Sh("/", curl+"-r 0-3"+files+"a").Prints("body 206")
	r.Sh("/", curl+"-H 'If-Match: *'"+files+"a").Prints("body of a 200")
	r.Sh("/", curl+"-I -o /dev/null"+files+"a | xargs").Prints("200")
	for _, options := range []string{"", "-r 0-3", "-I"} {
		r.Sh("/", curl+"-o /dev/null "+options+files+"dir | xargs").Prints("400")
	}
}

// flatStore takes any key, as Amazon's S3 does. The rig's own store keeps objects as files, and so cannot.
type flatStore struct {
	r       *rig.Rig
	backend *s3mem.Backend
	server  http.Handler
}

func useFlatStore(r *rig.Rig) flatStore {
	backend := s3mem.New()
	r.Check(backend.CreateBucket(rig.Bucket))
	s := flatStore{r, backend, gofakes3.New(backend).Server()}
	r.Proxy.Inject(s.copyPart, s3proxy.Is(s3proxy.PartCopy))
	r.Proxy.Inject(func(e s3proxy.Exchange) { s.server.ServeHTTP(e.Writer, e.Request) })
	return s
}

// copyPart makes up for gofakes3's lack of UploadPartCopy with a download and an upload.
func (s flatStore) copyPart(e s3proxy.Exchange) {
	source, part := httptest.NewRecorder(), httptest.NewRecorder()
	get := httptest.NewRequest(http.MethodGet, "/"+e.Request.Header.Get("X-Amz-Copy-Source"), nil)
	get.Header.Set("Range", e.Request.Header.Get("X-Amz-Copy-Source-Range"))
	s.server.ServeHTTP(source, get)
	if source.Code >= http.StatusBadRequest {
		http.Error(e.Writer, source.Body.String(), source.Code)
		return
	}
	put := httptest.NewRequest(http.MethodPut, e.Request.RequestURI, source.Body)
	put.Header.Set("Content-Length", fmt.Sprint(source.Body.Len()))
	s.server.ServeHTTP(part, put)
	fmt.Fprintf(e.Writer, "<CopyPartResult><ETag>%s</ETag></CopyPartResult>", part.Header().Get("ETag"))
}

func (s flatStore) put(key, body string) {
	_, err := s.backend.PutObject(rig.Bucket, key, map[string]string{}, strings.NewReader(body), int64(len(body)), nil)
	s.r.Check(err)
}

func (s flatStore) get(key string) string {
	object, err := s.backend.GetObject(rig.Bucket, key, nil)
	s.r.Check(err)
	body, err := io.ReadAll(object.Contents)
	s.r.Check(err)
	return string(body)
}

func TestAMarkerWithoutAFinalSlashIsADirectory(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, key := range []string{"filled", "removed", "left"} {
		_, err := r.S3.PutObject(t.Context(), &s3.PutObjectInput{Bucket: new(rig.Bucket), Key: &key, ContentType: new("application/x-directory")})
		r.Check(err)
	}
	r.Put("file", "")
	r.Sh(r.TempDir(), "grantfs ws export --workspace "+rig.Workspace+" . >&2; stat -c %F left file").Prints("directory\nregular empty file")
	inMount(r, "", "test -f file; ls left; echo x > filled/new; rmdir removed").Prints("")
	wantKeys(t, r, "file", "filled/", "filled/new", "left")
}
