package tree

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/publish"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

const top = dircache.RootID

var (
	root  = Caller{}
	alice = Caller{UID: 1000, GID: 1000}
	bob   = Caller{UID: 1001, GID: 1001}

	writeAll = grant.Scope{Write: []string{"/"}}
)

// fixture is a tree on a real grantd, with no mount. It plays the client.
type fixture struct {
	*Tree
	t      *testing.T
	grantd *grantdtest.Daemon
}

// newFixture starts a run on a workspace in which each of files has its own path as its content.
func newFixture(t *testing.T, scope grant.Scope, files ...string) *fixture {
	f := &fixture{t: t, grantd: grantdtest.Start(t)}
	for _, file := range files {
		f.grantd.Put(file, file)
	}
	token, dir := f.grantd.Mint(scope), t.TempDir()
	o := Options{Client: f.grantd.Run(token), RefreshEvery: time.Hour}
	var err error
	o.Claims, err = grant.Parse(token)
	f.must(err)
	o.Log, err = audit.Open(filepath.Join(dir, "events"))
	f.must(err)
	o.Cache, err = cache.Open(cache.Options{Dir: filepath.Join(dir, "cache"), Limit: 1 << 30, Client: o.Client})
	f.must(err)
	o.Area, err = staging.Open(filepath.Join(dir, "staging"), staging.Options{Quota: 1 << 20, Cache: o.Cache})
	f.must(err)
	f.Tree, err = New(o)
	f.must(err)
	t.Cleanup(func() {
		f.Stop()
		f.must(errors.Join(o.Area.Close(), o.Cache.Close(), o.Log.Close()))
	})
	return f
}

// Preload implements Preloader for a client that keeps nothing.
func (*fixture) Preload(ID, int, func([]byte) bool) {}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// gives checks an operation's error, which may be expected to be nil.
func (f *fixture) gives(what string, got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// errOf drops an operation's result.
func errOf[T Entry | Attr](_ T, err error) error { return err }

// id returns 0 for a path that is absent.
func (f *fixture) id(path string) ID {
	f.t.Helper()
	id := top
	for name := range strings.SplitSeq(path, "/") {
		e, err := f.Lookup(root, id, name)
		f.must(err)
		id = e.ID
	}
	return id
}

func (f *fixture) add(c Caller, dir ID, name string, mode uint32) ID {
	f.t.Helper()
	e, err := f.Make(c, dir, name, Spec{Mode: mode})
	f.must(err)
	return e.ID
}

func (f *fixture) text(id ID) string {
	f.t.Helper()
	f.must(f.Open(root, id, syscall.O_RDONLY, f))
	p := make([]byte, 100)
	n, err := f.Read(root, id, p, 0)
	f.must(errors.Join(err, f.Release(id, false)))
	return string(p[:n])
}

func (f *fixture) mode(id ID) uint32 {
	f.t.Helper()
	attr, err := f.Stat(root, id)
	f.must(err)
	return attr.Mode &^ api.TypeMask
}

// publishes makes a cut, and checks the bucket's keys after it.
func (f *fixture) publishes(want ...string) {
	f.t.Helper()
	f.must(publish.New(f.area, f.opts.Client).Publish(f.t.Context(), staging.Whole))
	if got := f.grantd.Paths(); !slices.Equal(got, want) {
		f.t.Errorf("the bucket has %q, want %q", got, want)
	}
}

func TestTheGrantBindsRootToo(t *testing.T) {
	scope := grant.Scope{Read: []string{"src"}, Write: []string{"out"}, Protect: []string{"out/dir/kept"}}
	f := newFixture(t, scope, "src/a", "out/b", "out/dir/kept", "secret")
	src, out, a := f.id("src"), f.id("out"), f.id("src/a")
	if f.id("secret") != 0 || f.text(a) != "src/a" {
		t.Error("the tree does not show exactly what the grant reads")
	}
	for what, err := range map[string]error{
		"open to write":              f.Open(root, a, syscall.O_WRONLY, f),
		"open to truncate":           f.Open(root, a, syscall.O_RDONLY|syscall.O_TRUNC, f),
		"access":                     f.Access(root, a, mayWrite),
		"chmod":                      errOf(f.SetAttr(root, a, Update{Mode: new(uint32(0o777))})),
		"create":                     errOf(f.Create(root, src, "new", 0o644, syscall.O_WRONLY)),
		"link into a writable place": errOf(f.Link(root, a, out, "alias")),
		"remove":                     f.Remove(root, src, "a", false),
		"rename out":                 f.Rename(root, src, "a", out, "a", 0),
		"rename in":                  f.Rename(root, out, "b", src, "b", 0),
		"move a protected file":      f.Rename(root, out, "dir", out, "moved", 0),
	} {
		f.gives(what, err, syscall.EACCES)
	}
	var refused []string
	for _, e := range f.opts.Log.Refusals() {
		refused = append(refused, e.Path)
	}
	slices.Sort(refused)
	if want := []string{"out/dir/kept", "secret", "src/a", "src/b", "src/new"}; !slices.Equal(slices.Compact(refused), want) {
		t.Errorf("logged refusals of %q, want %q", refused, want)
	}
	f.publishes("out/b", "out/dir/kept", "secret", "src/a")
}

func TestNamesFollowPOSIX(t *testing.T) {
	f := newFixture(t, writeAll, "file", "other", "full/f")
	f.id("file")
	f.add(root, top, "empty", api.TypeDir|0o755)
	rename := func(from, to string, flags uint32) error { return f.Rename(root, top, from, top, to, flags) }
	f.gives("mkdir over a file", errOf(f.Make(root, top, "file", Spec{Mode: api.TypeDir})), syscall.EEXIST)
	f.gives("a name that is not UTF-8", errOf(f.Make(root, top, "\xff", Spec{Mode: api.TypeFile})), syscall.EILSEQ)
	f.gives("a long name", errOf(f.Lookup(root, top, strings.Repeat("x", MaxName+1))), syscall.ENAMETOOLONG)
	f.gives("lookup in a file", errOf(f.Lookup(root, f.id("file"), "x")), syscall.ENOTDIR)
	f.gives("unlink a directory", f.Remove(root, top, "empty", false), syscall.EISDIR)
	f.gives("rmdir a file", f.Remove(root, top, "file", true), syscall.ENOTDIR)
	f.gives("rmdir a directory that was never listed", f.Remove(root, top, "full", true), syscall.ENOTEMPTY)
	f.gives("rename nothing", rename("absent", "x", 0), syscall.ENOENT)
	f.gives("rename a file over a directory", rename("file", "empty", 0), syscall.EISDIR)
	f.gives("rename a directory over a file", rename("empty", "file", 0), syscall.ENOTDIR)
	f.gives("rename over a full directory", rename("empty", "full", 0), syscall.ENOTEMPTY)
	f.gives("rename without replacing", rename("file", "other", unix.RENAME_NOREPLACE), syscall.EEXIST)
	f.gives("exchange with nothing", rename("file", "absent", unix.RENAME_EXCHANGE), syscall.ENOENT)

	f.must(rename("file", "full", unix.RENAME_EXCHANGE))
	f.must(rename("other", "full", 0))
	if f.text(f.id("file/f")) != "full/f" || f.text(f.id("full")) != "other" {
		t.Error("the renames did not take the content along")
	}
	f.publishes("empty/", "file/f", "full")
}

func TestModeBitsApplyBetweenUsers(t *testing.T) {
	f := newFixture(t, writeAll, "stored")
	shared := f.add(root, top, "shared", api.TypeDir|syscall.S_ISVTX|0o777)
	private := f.add(alice, top, "private", api.TypeDir|0o700)
	file := f.add(alice, shared, "file", api.TypeFile|0o640)
	groupMember := Caller{UID: bob.UID, GID: alice.GID}
	f.gives("another user reads", f.Access(bob, file, mayRead), syscall.EACCES)
	f.gives("a member of the group reads", f.Access(groupMember, file, mayRead), nil)
	f.gives("a member of the group writes", f.Open(groupMember, file, syscall.O_WRONLY, f), syscall.EACCES)
	f.gives("root executes", f.Access(root, file, mayExec), syscall.EACCES)
	f.gives("anyone writes a stored file", f.Access(bob, f.id("stored"), mayWrite), nil)
	f.gives("another user searches", errOf(f.Lookup(bob, private, "x")), syscall.EACCES)
	f.gives("another user's chmod", errOf(f.SetAttr(bob, file, Update{Mode: new(uint32(0o666))})), syscall.EPERM)
	f.gives("the owner gives it away", errOf(f.SetAttr(alice, file, Update{UID: &bob.UID})), syscall.EPERM)
	f.gives("another user removes it from a sticky directory", f.Remove(bob, shared, "file", false), syscall.EPERM)
	f.gives("the owner removes it", f.Remove(alice, shared, "file", false), nil)

	// The client would let any user follow a name that it has cached.
	for dir, cacheable := range map[ID]bool{shared: true, private: false} {
		if e, err := f.Lookup(alice, dir, "x"); err != nil || (e.TTL > 0) != cacheable {
			t.Errorf("a name in a directory with mode %o may be cached for %v: %v", f.mode(dir), e.TTL, err)
		}
	}
}

func TestSetIDBits(t *testing.T) {
	f := newFixture(t, writeAll)
	for c, want := range map[Caller]uint32{root: 0o6755, alice: 0o755} {
		e, err := f.Create(c, top, "", 0o6755, syscall.O_WRONLY)
		f.must(err)
		f.must(f.Write(c, e.ID, []byte("x"), 0, false))
		if got := f.mode(e.ID); got != want {
			t.Errorf("a write by user %d leaves the mode %o, want %o", c.UID, got, want)
		}
	}
	team := f.add(alice, top, "team", api.TypeDir|0o2777)
	if sub, err := f.Make(bob, team, "sub", Spec{Mode: api.TypeDir | 0o755}); err != nil || sub.GID != alice.GID || f.mode(sub.ID) != 0o2755 {
		t.Errorf("a directory in a set-gid one has %+v: %v", sub.Attr, err)
	}
}

func TestAReaderMeetsEachOldNameOnceAndNoNewOne(t *testing.T) {
	f := newFixture(t, writeAll, "d/a", "d/b", "d/c", "d/d")
	dir := f.id("d")
	var names []string
	var cookie uint64
	readUpTo := func(count int) {
		f.must(f.ReadDir(root, dir, cookie, func(d Dirent, _ func() Entry) bool {
			names, cookie = append(names, d.Name), d.Cookie
			return len(names) < count
		}))
	}
	readUpTo(3)
	f.add(root, dir, "new", api.TypeFile|0o644)
	f.add(root, dir, "temporary", api.TypeFile|0o644)
	f.must(f.Rename(root, dir, "temporary", dir, "c", 0))
	f.must(f.Remove(root, dir, "b", false))
	readUpTo(100)
	if want := []string{".", "..", "a", "c", "d"}; !slices.Equal(names, want) {
		t.Errorf("read %q, want %q", names, want)
	}
}

func TestAFileOutlivesItsNameUntilTheClientForgetsIt(t *testing.T) {
	f := newFixture(t, writeAll)
	e, err := f.Create(root, top, "f", 0o644, syscall.O_RDWR)
	f.must(err)
	f.must(f.Remove(root, top, "f", false))
	f.must(f.Write(root, e.ID, []byte("still here"), 0, false))
	f.must(f.Release(e.ID, true))
	if got := f.text(e.ID); got != "still here" {
		t.Errorf("read %q", got)
	}
	f.Forget(e.ID, 1)
	f.gives("stat", errOf(f.Stat(root, e.ID)), syscall.ESTALE)
	if left := f.area.ShareQuota(0); left != f.nodes.Claims.Disk {
		t.Errorf("%d bytes of the quota are left", left)
	}
	f.publishes()
}

func TestOpeningAVersionThatIsGoneLeadsToTheNewOne(t *testing.T) {
	f := newFixture(t, writeAll, "f")
	old := f.id("f")
	f.must(f.RefreshAll(t.Context())) // so that no listing is under way
	f.grantd.Put("f", "replaced")
	f.gives("open", f.Open(root, old, syscall.O_RDONLY, f), syscall.ESTALE)
	if got := f.text(f.id("f")); got != "replaced" {
		t.Errorf("read %q", got)
	}
}

func TestStopEndsOperationsThatAFreezeHoldsBack(t *testing.T) {
	f := newFixture(t, writeAll)
	f.Freeze(true)
	result := make(chan error)
	go func() { result <- errOf(f.Stat(root, top)) }()
	go f.Stop()
	f.gives("stat", <-result, syscall.EACCES)
}

func TestWhatTheBucketWillNotKeepIsNamed(t *testing.T) {
	f := newFixture(t, writeAll)
	f.add(root, top, "plain", api.TypeFile|0o644)
	f.add(root, top, "fifo", syscall.S_IFIFO|0o644)
	f.add(alice, top, "owned", api.TypeFile|0o644)
	f.must(errOf(f.Link(root, f.add(root, top, "one", api.TypeFile|0o644), top, "two")))
	var named []string
	for _, e := range f.Transients() {
		named = append(named, e.Path)
	}
	if want := []string{"fifo", "one", "two"}; !slices.Equal(named, want) {
		t.Errorf("named %q, want %q", named, want)
	}
	f.publishes("one", "owned", "plain", "two")
}
