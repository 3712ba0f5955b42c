package integration

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

type syscallCase struct {
	what string
	err  error
	want error
}

func checkSyscalls(t *testing.T, cases []syscallCase) {
	t.Helper()
	for _, c := range cases {
		if !errors.Is(c.err, c.want) {
			t.Errorf("%s: got %v, want %v", c.what, c.err, c.want)
		}
	}
}

func tryOpen(path string, flags int) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o644)
	if err == nil {
		err = unix.Close(fd)
	}
	return err
}

func TestMountEnforcesTheGrantAtEachSystemCall(t *testing.T) {
	r := rig.New(t, rig.Options{})
	before := []string{
		"docs/plan", "out/dir/key.pem", "out/dir/seen", "out/hooks/pre-commit", "out/only/key.pem", "out2/x",
		"outputs/earlier", "src/key.pem", "src/main.go",
	}
	for _, key := range before {
		r.Put(key, "old "+key)
	}
	m := r.Mount("--grant", r.Mint("--read", "src", "--deny", "*.pem", "--write", "out", "--protect", "out/hooks", "--protect", "out/a/b/*"))
	p, create := m.Path, unix.O_WRONLY|unix.O_CREAT
	m.Sh("mkdir -p out/stage/b; echo x > out/stage/b/hook; echo x > out/mine").OK()
	checkSyscalls(t, []syscallCase{
		{"stat a denied file", unix.Access(p("src/key.pem"), unix.F_OK), unix.ENOENT},
		{"stat a directory outside the grant", unix.Access(p("docs"), unix.F_OK), unix.ENOENT},
		{"stat a sibling of a prefix", unix.Access(p("out2"), unix.F_OK), unix.ENOENT},
		{"unlink a denied file", unix.Unlink(p("out/dir/key.pem")), unix.ENOENT},
		{"read an earlier run's output", tryOpen(p("outputs/earlier"), unix.O_RDONLY), unix.ENOENT},
		{"link to it", unix.Link(p("outputs/earlier"), p("out/copy")), unix.ENOENT},
		{"access for reading", unix.Access(p("src/main.go"), unix.R_OK), nil},
		{"access a read-only file for writing", unix.Access(p("src/main.go"), unix.W_OK), unix.EACCES},
		{"access a read-only directory for writing", unix.Access(p("src"), unix.W_OK), unix.EACCES},
		{"access a writable directory", unix.Access(p("out"), unix.W_OK), nil},
		{"open for writing", tryOpen(p("src/main.go"), unix.O_WRONLY), unix.EACCES},
		{"truncate while opening to read", tryOpen(p("src/main.go"), unix.O_RDONLY|unix.O_TRUNC), unix.EACCES},
		{"truncate", unix.Truncate(p("src/main.go"), 0), unix.EACCES},
		{"chmod", unix.Chmod(p("src/main.go"), 0o777), unix.EACCES},
		{"chown", unix.Chown(p("src/main.go"), 1, 1), unix.EACCES},
		{"set times", unix.Utimes(p("src/main.go"), nil), unix.EACCES},
		{"unlink", unix.Unlink(p("src/main.go")), unix.EACCES},
		{"create", tryOpen(p("src/new"), create), unix.EACCES},
		{"create an unnamed file", tryOpen(p("src"), unix.O_WRONLY|unix.O_TMPFILE), unix.EACCES},
		{"mkdir", unix.Mkdir(p("src/new"), 0o755), unix.EACCES},
		{"mkfifo", unix.Mkfifo(p("src/new"), 0o644), unix.EACCES},
		{"move a read-only file away", unix.Rename(p("src/main.go"), p("out/main.go")), unix.EACCES},
		{"move onto a read-only file", unix.Rename(p("out/mine"), p("src/main.go")), unix.EACCES},
		{"exchange with it", unix.Renameat2(unix.AT_FDCWD, p("out/mine"), unix.AT_FDCWD, p("src/main.go"), unix.RENAME_EXCHANGE), unix.EACCES},
		{"hard link to it", unix.Link(p("src/main.go"), p("out/main.go")), unix.EACCES},
		{"symbolic link to it", unix.Symlink("../src/main.go", p("out/link")), nil},
		{"write through that link", tryOpen(p("out/link"), unix.O_WRONLY), unix.EACCES},
		{"symbolic link to a denied file", unix.Symlink("dir/key.pem", p("out/peek")), nil},
		{"read through that link", tryOpen(p("out/peek"), unix.O_RDONLY), unix.ENOENT},
		{"create a denied name that exists", tryOpen(p("out/dir/key.pem"), create), unix.EACCES},
		{"create a denied name that does not", tryOpen(p("out/new.pem"), create), unix.EACCES},
		{"rename to a denied name", unix.Rename(p("out/mine"), p("out/mine.pem")), unix.EACCES},
		{"create a protected name", tryOpen(p("out/hooks/post-commit"), create), unix.EACCES},
		{"move a protected directory", unix.Rename(p("out/hooks"), p("out/old")), unix.EACCES},
		{"move a directory so that a file lands on a protected name", unix.Rename(p("out/stage"), p("out/a")), unix.EACCES},
		{"stand a link in for a protected directory", unix.Symlink("stage", p("out/a")), unix.EACCES},
		{"create the reserved name", unix.Mkdir(p("out/.grantfs"), 0o755), unix.EACCES},
		{"forge a capture", unix.Mkdir(p("outputs/rootfs"), 0o755), unix.EACCES},
		{"create a name that is not UTF-8", tryOpen(p("out/\xff"), create), unix.EILSEQ},
		{"link to such a name", unix.Symlink("\xff", p("out/odd")), unix.EILSEQ},
		{"create a name that is too long", tryOpen(p("out/"+strings.Repeat("n", 256)), create), unix.ENAMETOOLONG},
		{"create a key that is too long", os.MkdirAll(p("out/deep"+strings.Repeat("/"+strings.Repeat("n", 250), 5)), 0o755), unix.ENAMETOOLONG},
		{"move a directory with a hidden file", unix.Rename(p("out/dir"), p("out/moved")), nil},
	})
	m.Sh(`rm -rf out/deep out/stage out/only out/link out/peek; echo new >> outputs/earlier; cat outputs/earlier; find . -type f | sort`).
		Prints("new\n./out/hooks/pre-commit\n./out/mine\n./out/moved/seen\n./outputs/earlier\n./src/main.go")
	m.Unmount().OK()

	want := append(slices.DeleteFunc(before, func(key string) bool { return key == "out/dir/seen" }), "out/mine", "out/moved/seen")
	slices.Sort(want)
	if got := slices.DeleteFunc(r.Keys(""), func(key string) bool { return strings.HasSuffix(key, "/") }); !slices.Equal(got, want) {
		t.Errorf("the bucket has %q, want %q", got, want)
	}
	r.Holds("outputs/earlier", "new\n")
	r.Holds("src/main.go", "old src/main.go")
	r.Holds("out/dir/key.pem", "old out/dir/key.pem")
}

func TestReadOnlyGrantAnswersEROFS(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("a", "a")
	token := r.Mint("--read", "**", "--mode", "read-only")
	for _, script := range []string{"echo > b", "echo >> a", "rm a", "mkdir d"} {
		r.Sandbox(token, r.Busybox(), script).Run().Fails("Read-only file system")
	}
}

func TestModeBitsApplyBetweenUsers(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("stored", "from the bucket\n")
	r.Sandbox(r.Mint("--write", "/"), r.Busybox(), `
		mkdir private open sticky; chmod 700 private; chmod 1777 sticky
		echo secret > private/f; echo shared > open/f; echo root > sticky/f; cat private/f > /dev/null
		su agent -c '
			cat open/f; echo mine >> stored; echo mine > sticky/g; rm sticky/g
			for try in "cat private/f" "ls -l private/f" "touch open/g" "echo >> open/f" "chmod 666 open/f" "rm -f sticky/f"; do
				if sh -c "$try" 2> /dev/null; then echo "allowed: $try"; fi
			done'`).Run().Prints("shared")
	r.Holds("stored", "from the bucket\nmine\n")
}
