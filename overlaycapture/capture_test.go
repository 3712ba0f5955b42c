package overlaycapture

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/klauspost/compress/zstd"
)

// sandbox is an overlay that scripts have changed through a real mount.
type sandbox struct {
	*testing.T
	Overlay
	dir     string
	options string
}

// newSandbox makes an image with one layer for each script, the bottom one first.
func newSandbox(t *testing.T, layers ...string) *sandbox {
	s := &sandbox{T: t, dir: t.TempDir(), options: "metacopy=off,redirect_dir=off"}
	s.Lowers = []string{s.mkdir()}
	for _, script := range layers {
		s.run(script)
		s.Lowers, s.Upper = slices.Insert(s.Lowers, 0, s.Upper), ""
	}
	return s
}

func (s *sandbox) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *sandbox) mkdir() string {
	dir, err := os.MkdirTemp(s.dir, "")
	s.must(err)
	return dir
}

// run runs a script at the overlay's root. The mount lives in a namespace that ends with the script.
func (s *sandbox) run(script string) string {
	s.Helper()
	if s.Upper == "" {
		s.Upper = s.mkdir()
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,%s", strings.Join(s.Lowers, ":"), s.Upper, s.mkdir(), s.options)
	cmd := exec.Command("bash", "-ec", `mount -t overlay overlay -o "volatile,$1" "$2"; cd "$2"; umask 022; `+script, "-", options, s.mkdir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v (these tests need root)\n%s", script, err, out)
	}
	return string(out)
}

var testFilter = Filter{
	Hold: func(path string) string {
		if strings.HasSuffix(path, ".pem") {
			return "denied by *.pem"
		}
		return ""
	},
	Output: func(name string) (string, error) {
		if len(name) > 1000 || strings.Contains(name, "/.grantfs/") {
			return "", errors.New("no such key")
		}
		return "", nil
	},
	MaxBytes: 1 << 30,
}

type result struct {
	*Manifest
	outputs map[string]Output
	content map[string]string
	private string
}

func (r *result) put(out Output) error {
	r.outputs[out.Name] = out
	if out.Content == nil {
		return nil
	}
	data, err := io.ReadAll(out.Content)
	r.content[out.Name] = string(data)
	return err
}

func (s *sandbox) capture(f Filter) *result {
	s.Helper()
	r := &result{outputs: map[string]Output{}, content: map[string]string{}}
	f.Private = func(content io.Reader) error {
		data, err := io.ReadAll(content)
		r.private = string(data)
		return err
	}
	var err error
	r.Manifest, err = Capture(s.Overlay, f, r.put)
	s.must(err)
	if len(r.Entries) > 0 {
		r.Manifest, err = ReadManifest(strings.NewReader(r.content[ManifestName]))
		s.must(err)
	}
	return r
}

// want compares the entries with lines of "change type place path", and checks that outputs and entries agree.
func (s *sandbox) want(r *result, lines ...string) {
	s.Helper()
	var got, names []string
	for _, e := range r.Entries {
		got = append(got, fmt.Sprint(e.Change, " ", e.Type, " ", e.Place, " ", e.Path))
		name := "fs/" + e.Path
		if e.Place == InFiles || e.Place == Held {
			names = append(names, name)
		}
		if (e.Place == Held || e.Place == Skipped) && (e.Reason == "" || e.SHA256 != "" || e.Target != "") {
			s.Errorf("%+v must have a reason, and reveal no content", e)
		}
		if (r.outputs[name].Hold != "") != (e.Place == Held) {
			s.Errorf("%s is %s, but its output has the hold %q", e.Path, e.Place, r.outputs[name].Hold)
		}
		if e.Place == InFiles && e.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(r.content[name]))) {
			s.Errorf("%s has the wrong digest", e.Path)
		}
	}
	if !slices.Equal(got, lines) {
		s.Errorf("entries:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(lines, "\n"))
	}
	if len(got) > 0 {
		names = append(names, ManifestName)
	}
	if r.Layer != nil {
		names = append(names, LayerName)
	}
	slices.Sort(names)
	if !slices.Equal(names, slices.Sorted(maps.Keys(r.outputs))) {
		s.Errorf("outputs %q, want %q", slices.Sorted(maps.Keys(r.outputs)), names)
	}
}

func (s *sandbox) unpacked(r *result) []byte {
	zr, err := zstd.NewReader(strings.NewReader(r.content[LayerName]))
	s.must(err)
	defer zr.Close()
	plain, err := io.ReadAll(zr)
	s.must(err)
	return plain
}

func TestAdditionsChangesAndDeletions(t *testing.T) {
	s := newSandbox(t,
		`mkdir -p etc/old tmp srv/a gone; echo 1 | tee etc/{same,edit,mode,rm,old/f} srv/{a/x,a/y,b} gone/f tmp/dir`,
		`rm -r gone; mkdir gone`)
	s.run(`echo note > tmp/note; chmod 4755 tmp/note; touch -d @1700000000.5 tmp/note
		echo 2 > etc/edit; chmod 600 etc/mode; rm -r etc/rm etc/old; echo 1 > gone/f
		rm -r srv; mkdir -p srv/a; echo 1 > srv/a/x
		rm tmp/dir; mkdir tmp/dir; ln -s note tmp/link`)
	r := s.capture(testFilter)
	s.want(r,
		"modified file fs etc/edit",
		"modified file fs etc/mode",
		"deleted dir manifest etc/old",
		"deleted file manifest etc/rm",
		"added file fs gone/f",
		"deleted file manifest srv/a/y",
		"deleted file manifest srv/b",
		"modified dir manifest tmp/dir",
		"added symlink manifest tmp/link",
		"added file fs tmp/note")
	note := r.outputs["fs/tmp/note"]
	if r.content[note.Name] != "note\n" || note.Perm != 0o755 || note.Mtime.UnixMilli() != 1700000000500 {
		t.Errorf("tmp/note is %+v with %q", note, r.content[note.Name])
	}
	if link, note := r.Entries[8], r.Entries[9]; link.Target != "note" || note.Mode != 0o4755 {
		t.Errorf("the manifest has %+v and %+v", link, note)
	}
}

func TestStubsAndCopyUpsAreNoChange(t *testing.T) {
	s := newSandbox(t, `mkdir etc var run; echo x > etc/passwd; ln -s /run var/run; ln -s passwd etc/link; ln -s loop loop`)
	s.Mountpoints = []string{"/workspace", "/dev", "/dev/pts", "/etc/hosts", "/var/run/app/sock", "/loop/x", "/"}
	s.run(`mkdir workspace dev run/app; touch etc/hosts run/app/sock
		: >> etc/passwd; touch etc/passwd; chown -h 0 etc/link; echo x > etc/brief; rm etc/brief`)
	s.want(s.capture(testFilter))

	s.run(`echo x > run/app/log`)
	s.want(s.capture(testFilter), "added dir manifest run/app", "added file fs run/app/log")
}

func TestLayerReproducesThePackages(t *testing.T) {
	s := newSandbox(t, `mkdir -p usr/lib/{old,redo} usr/bin home/u; chown 7:8 home/u; chmod 750 home/u
		echo 1 | tee usr/lib/{old/a,redo/a,redo/b,todir} usr/bin/{tool,rm}`)
	const list = `find . -mindepth 1 \( -type d -printf '%p %m %U %G\n' -o -printf '%p %y %m %U %G %n %l\n' \) | sort
		find . -type f | sort | xargs -d '\n' sha256sum`
	want := s.run(`rm -r usr/lib/{old,redo,todir} usr/bin/rm; mkdir usr/lib/{redo,todir}; echo 2 > usr/lib/redo/a
		echo 2 > usr/bin/tool; chmod 4711 usr/bin/tool; ln -s tool usr/bin/alias
		mkdir -p home/u/node_modules/{empty,é}; seq 100000 > home/u/node_modules/é/$(printf %0200d 1); chown -R 7:8 home/u
		ln home/u/node_modules/é/* usr/lib/linked; ` + list)
	r := s.capture(testFilter)
	plain := s.unpacked(r)
	packed := r.content[LayerName]
	if *r.Layer != (Layer{
		MediaType: "application/vnd.oci.image.layer.v1.tar+zstd", Size: int64(len(packed)),
		Digest: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(packed))), DiffID: fmt.Sprintf("sha256:%x", sha256.Sum256(plain)),
	}) || len(r.outputs) != 2 {
		t.Errorf("layer %+v among %d outputs", r.Layer, len(r.outputs))
	}

	s.Upper = s.mkdir()
	_, err := archive.Apply(context.Background(), s.Upper, bytes.NewReader(plain),
		archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(s.Lowers))
	s.must(err)
	if got := s.run(list); got != want {
		t.Errorf("containerd unpacks the layer as\n%s\nwant\n%s", got, want)
	}
}

func TestSecretsStayOut(t *testing.T) {
	s := newSandbox(t, `mkdir -p root/.ssh root/.cache/huggingface app/node_modules tmp`)
	s.run(`echo SECRET | tee root/{.ssh/id,.netrc,.cache/huggingface/token} app/node_modules/.npmrc
		echo DENIED | tee tmp/a.pem app/node_modules/b.pem; ln -s DENIED tmp/c.pem; echo fine > app/node_modules/ok.js
		ln root/.ssh/id app/alias; ln tmp/a.pem app/node_modules/alias; ln root/.netrc tmp/d.pem`)
	r := s.capture(testFilter)
	s.want(r,
		"added file skipped app/alias",
		"added file skipped app/node_modules/.npmrc",
		"added file held app/node_modules/alias",
		"added file held app/node_modules/b.pem",
		"added file layer app/node_modules/ok.js",
		"added file skipped root/.cache/huggingface/token",
		"added file skipped root/.netrc",
		"added file skipped root/.ssh/id",
		"added file held tmp/a.pem",
		"added symlink held tmp/c.pem",
		"added file skipped tmp/d.pem")
	r.content[LayerName] = string(s.unpacked(r))
	for name, content := range r.content {
		if strings.Contains(content, "SECRET") || strings.Contains(content, "DENIED") != (r.outputs[name].Hold != "") {
			t.Errorf("%s holds %q", name, content)
		}
	}
}

func TestClonesCanBeHeld(t *testing.T) {
	s := newSandbox(t, `mkdir -p tmp/{clone/{.git,src},bare.git} app/.git`)
	s.run(`touch tmp/{clone/{.git/HEAD,src/a},bare.git/HEAD,note.git} app/note; ln tmp/clone/src/a tmp/alias`)
	const lines = `added file fs app/note,added file held tmp/alias,added file held tmp/bare.git/HEAD,` +
		`added file held tmp/clone/.git/HEAD,added file held tmp/clone/src/a,added file fs tmp/note.git`
	f := testFilter
	s.want(s.capture(f), strings.Split(strings.ReplaceAll(lines, "held", "fs"), ",")...)
	f.HoldClones = "it is source"
	s.want(s.capture(f), strings.Split(lines, ",")...)
}

func TestEverythingIsHeldWithNowhereToGo(t *testing.T) {
	s := newSandbox(t)
	s.run(`echo 1 > note; mkdir node_modules`)
	f := testFilter
	f.Output = func(string) (string, error) { return "no output area", nil }
	r := s.capture(f)
	s.want(r, "added dir layer node_modules", "added file held note")
	if r.Layer.Held == "" || r.outputs[LayerName].Hold == "" || r.outputs[ManifestName].Hold == "" {
		t.Errorf("not all is held: %+v", r.outputs)
	}
}

func TestPlantedFiles(t *testing.T) {
	outside := t.TempDir()
	s := newSandbox(t, `mkdir bin; ln -s `+outside+` was`)
	s.must(os.WriteFile(filepath.Join(outside, "host"), []byte("x\n"), 0o644))
	long := strings.Repeat(strings.Repeat("n", 250)+"/", 4) + "f"
	s.run(`ln -s ` + outside + ` dirlink; ln -s ` + outside + `/host link; mkfifo fifo bin/fifo; mknod null c 1 3
		truncate -s 1T huge bin/huge; truncate -s 1M small; touch bin/.wh.x $'bad\xff' $'esc\e[2J\n'
		mkdir $'dir\xfe' bin/.grantfs; touch $'dir\xfe/f' bin/.grantfs/.wh.f; ln -s $'\xff' odd; touch -d @15000000000 late
		rm was; mkdir was; echo x > was/host; mkdir -p $(dirname ` + long + `); touch ` + long)
	r := s.capture(testFilter)
	s.want(r,
		`added file skipped "bad\xff"`,
		"added dir layer bin/.grantfs",
		"added file skipped bin/.grantfs/.wh.f",
		"added file fs bin/.wh.x",
		"added fifo skipped bin/fifo",
		"added file skipped bin/huge",
		"added symlink manifest dirlink",
		`added dir skipped "dir\xfe"`,
		"added file fs esc\x1b[2J\n",
		"added fifo skipped fifo",
		"added file skipped huge",
		"added file fs late",
		"added symlink manifest link",
		"added dir manifest "+long[:250],
		"added dir manifest "+long[:501],
		"added dir manifest "+long[:752],
		"added dir manifest "+long[:1003],
		"added file skipped "+long,
		"added device skipped null",
		"added symlink skipped odd",
		"added file fs small",
		"modified dir manifest was",
		"added file fs was/host")
}

func TestDepthIsBounded(t *testing.T) {
	for _, name := range []string{"d", strings.Repeat("d", 200)} {
		s := newSandbox(t)
		s.run(`mkdir -p ` + strings.Repeat(name+"/", 300))
		entries := s.capture(testFilter).Entries
		if last := entries[len(entries)-1]; last.Place != Skipped || len(entries) != min(maxDepth, 4096/(len(name)+1))+1 {
			t.Errorf("%d entries, of which the last is %s", len(entries), last.Place)
		}
	}
}

func TestBudgets(t *testing.T) {
	s := newSandbox(t)
	s.run(`printf 123456 > a; ln a b; printf 1234 > c; mkdir d; touch d/{1,2,3}`)
	f := testFilter
	f.MaxBytes = 10
	r := &result{outputs: map[string]Output{}, content: map[string]string{}}
	var err error
	r.Manifest, err = capture(s.Overlay, f, r.put, 4)
	s.must(err)
	s.want(r, "added file fs a", "added file skipped b", "added file fs c", "added dir manifest d")
	if r.Incomplete == "" {
		t.Error("the manifest does not say that it ends early")
	}
}

func TestOnlyTheMountsOwnAttributesCount(t *testing.T) {
	s := newSandbox(t, `mkdir a b; touch a/f b/f`)
	s.run(`touch a`)
	s.must(syscall.Setxattr(filepath.Join(s.Upper, "a"), "user.overlay.opaque", []byte("y"), 0))
	s.want(s.capture(testFilter))

	s.Upper, s.UserXattr, s.options = "", true, "userxattr"
	s.run(`rm -r b; mkdir b`)
	s.want(s.capture(testFilter), "deleted file manifest b/f")
}

func TestMetacopyNeverStoresZeros(t *testing.T) {
	s := newSandbox(t, `mkdir d; echo data | tee f d/f`)
	s.options = "metacopy=on,redirect_dir=on"
	s.run(`chmod 600 f; mv d e`)
	r := s.capture(testFilter)
	s.want(r, "deleted dir manifest d", "added dir manifest e", "modified file skipped f")
	if r.Entries[1].Reason == "" {
		t.Error("the manifest does not say that e is incomplete")
	}
}

func TestFailures(t *testing.T) {
	s := newSandbox(t)
	s.run(`mkdir node_modules; head -c 5000000 /dev/urandom > node_modules/f`)
	if _, err := Capture(s.Overlay, testFilter, func(Output) error { return syscall.ENOSPC }); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk gave %v", err)
	}
	s.Lowers = append(s.Lowers, filepath.Join(s.dir, "removed"))
	s.want(s.capture(testFilter), "added dir layer node_modules", "added file layer node_modules/f")
	s.Upper = filepath.Join(s.dir, "removed")
	if _, err := Capture(s.Overlay, testFilter, nil); !errors.Is(err, ErrGone) {
		t.Errorf("a missing upper directory gave %v", err)
	}
	if _, err := ReadManifest(strings.NewReader(`{"version": 1, "entries": []}`)); err != nil {
		t.Errorf("the first version gave %v", err)
	}
	if _, err := ReadManifest(strings.NewReader(`{"version": 3}`)); err == nil {
		t.Error("an unknown version was accepted")
	}
}
