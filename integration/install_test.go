package integration

import (
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/manual"
	"github.com/grantfs/grantfs/integration/rig"
)

const installVersion = "v1.2.3"

// buildTimeout allows for compiling grantfs with an empty cache, while other tests have the cores.
const buildTimeout = 20 * time.Minute

var installPrograms = []string{"grantfs", "grantd", "containerd-shim-grantfs-v1", "grantfs-store"}

// installation is a rig on which grantfs is yet to be installed.
type installation struct {
	*rig.Rig
	t *testing.T
	// repository is a copy of the checkout, which is hidden at times.
	repository string
}

// newInstallation starts a rig and then takes the rig's own programs away from it.
func newInstallation(t *testing.T, repository string) installation {
	database := t.TempDir() // the rig has an empty /var/lib
	if out, err := exec.Command("cp", "-a", "/var/lib/dpkg/.", database).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	hasGrantfs := func(dir string) bool {
		_, err := os.Stat(dir + "/grantfs")
		return err == nil
	}
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), hasGrantfs)
	t.Setenv("PATH", os.Getenv("PATH")) // put back only after the rig has ended
	r := rig.New(t, rig.Options{Timeout: buildTimeout})
	r.Grantd.Stop()
	r.Store.Stop()
	r.Check(os.Setenv("PATH", strings.Join(path, ":")+":/usr/local/bin:/usr/bin"))
	r.Check(os.RemoveAll(rig.StateDir))
	r.Check(os.Mkdir("/var/lib/dpkg", 0o755))
	r.Bind(database, "/var/lib/dpkg")
	r.Overlay("/usr")
	r.Overlay("/var/log")
	r.Check(os.RemoveAll("/etc/dpkg/dpkg.cfg.d"))                                                            // a minimal system has dpkg leave out /usr/share/doc
	r.Sh("/", "dpkg --purge grantfs; rm -f /usr/{,local/}bin/{"+strings.Join(installPrograms, ",")+"}").OK() // the host's own
	return installation{r, t, repository}
}

// follow runs in dir the blocks of a page that choose selects.
func (in installation) follow(name, dir string, choose func(manual.Block) bool) {
	in.t.Helper()
	text := in.ReadFile(filepath.Join(in.repository, "docs", name))
	page, err := manual.Parse(name, strings.NewReplacer("sudo ", "", "_amd64.", "_"+runtime.GOARCH+".").Replace(text))
	in.Check(err)
	blocks := slices.DeleteFunc(page.Blocks, func(b manual.Block) bool { return !b.Shell() || !choose(b) })
	if len(blocks) == 0 {
		in.t.Fatalf("%s lacks the commands for this step", name)
	}
	manualRun(in.t, in.Rig, name, blocks, dir)
}

// section runs in dir the commands under a heading of install.md.
func (in installation) section(heading, dir string) {
	in.t.Helper()
	in.follow("install.md", dir, func(b manual.Block) bool { return b.Heading == heading })
}

// works checks what lies below prefix, and runs the main job with it while the checkout is out of sight.
func (in installation) works(prefix, zsh string) {
	in.t.Helper()
	in.SmallDisk(rig.Source(), "1m")
	for _, program := range installPrograms {
		in.Sh("/", "command -v "+program).Prints(prefix + "/bin/" + program)
		if out := in.Command(program, "--version").Run().OK(); !slices.Contains(strings.Fields(out), installVersion) {
			in.t.Errorf("%s --version prints %q, want %s", program, out, installVersion)
		}
	}
	in.Sh(prefix, `for program in grantfs grantd; do
			source share/bash-completion/completions/$program; complete -p $program
			grep -x "#compdef $program" share/zsh/`+zsh+`/_$program
			grep "^complete -c $program " share/fish/vendor_completions.d/$program.fish
		done
		grep 'Apache License' share/doc/grantfs/LICENSE
		grep ExecStart lib/systemd/system/{grantd,grantfs-recover,grantfs-serve}.service
		grep ExecStop lib/systemd/system/grantfs-drain.service
		getent group grantfs`).OK()
	in.Store.Start()
	manualAlpine(in.Rig)
	in.follow("getting-started.md", in.TempDir(), manual.Block.Runs)
	in.Holds("first/outputs/todo.txt", "src/main.txt:TODO: write the app\n")
}

func TestInstall(t *testing.T) {
	repository, release := t.TempDir(), t.TempDir()

	built := t.Run("from a git URL", func(t *testing.T) {
		in := newInstallation(t, repository)
		t.Setenv("REPOSITORY", "file://"+repository)
		t.Setenv("GOFLAGS", "-buildvcs=auto")
		in.Sh(rig.Source(), `tar -c --exclude={./.git,./bin,./dist} . | tar -x --no-same-owner -C `+repository+`
			cd `+repository+`; export GIT_CONFIG_GLOBAL=/dev/null
			git init -q; git add .; git -c user.name=a -c user.email=a@example.test commit -qm release; git tag `+installVersion).OK()
		// Go caches what it compiles by directory, so the clone takes the checkout's place.
		dir := in.TempDir()
		in.Bind(in.TempDir(), rig.Source())
		in.Check(os.Symlink(rig.Source(), dir+"/grantfs"))
		in.section("From source", dir)
		dist := in.Script(rig.Source(), "make dist BUILD_FLAGS=-ldflags=-s ARCHES="+runtime.GOARCH+"; mv dist/* "+release)
		dist.Timeout = buildTimeout
		dist.Run().OK()
		in.works("/usr/local", "site-functions")
	})
	if !built {
		return
	}

	t.Run("from the tarball", func(t *testing.T) {
		in := newInstallation(t, repository)
		in.Sh(release, "sha256sum --check SHA256SUMS; ls").Prints(strings.ReplaceAll(`grantfs_1.2.3_images.tar: OK
grantfs_1.2.3_linux_ARCH.deb: OK
grantfs_1.2.3_linux_ARCH.tar.gz: OK
SHA256SUMS
grantfs_1.2.3_images.tar
grantfs_1.2.3_linux_ARCH.deb
grantfs_1.2.3_linux_ARCH.tar.gz`, "ARCH", runtime.GOARCH))
		in.section("From the tarball", release)
		in.works("/usr/local", "site-functions")
		in.section("From the tarball", release) // an upgrade, while the store's program runs
		in.Sh("/usr/local/share/doc/grantfs", "grep -A5 '^======== github.com/hanwen/go-fuse' THIRD-PARTY | grep -i license").OK()
		installImages(in, release+"/grantfs_1.2.3_images.tar")
	})

	t.Run("from the package", func(t *testing.T) {
		in := newInstallation(t, repository)
		in.section("From the package", release)
		in.works("/usr", "vendor-completions")
		in.Sh("/", "dpkg-query --show --showformat '${Version}' grantfs").Prints("1.2.3")
		const enabled = "ls /etc/systemd/system/multi-user.target.wants | grep ^grant || true"
		in.Sh("/", enabled).Prints("grantfs-drain.service\ngrantfs-recover.service")

		in.Grantd.Start()
		in.SetNode("{}")
		keys := in.Grantfs("keys", "show", "--json").OK()
		box := in.Command("grantfs", "run", "--grant", in.Mint(), "-i", "alpine", "--", "sh", "-ec",
			`echo ready; while read step; do echo $step > outputs/$step; grantfs sync; echo $step published; done; echo end > outputs/end`).Start()
		box.Await("ready")
		step := func(name string) {
			box.Send(name + "\n")
			box.Await(name + " published")
			in.Holds("outputs/"+name, name+"\n")
		}
		// The rig has no systemd, so this records what the package would ask of one. It fails to reload, which must stop nothing.
		in.Sh("/", `mkdir -p /run/systemd/system; rm -f /usr/sbin/policy-rc.d /usr/bin/systemctl
			printf '#!/bin/sh\necho "$*" >> /run/asked; case $* in *is-enabled*) echo enabled;; daemon-reload) false; esac\n' \
				> /usr/bin/systemctl; chmod +x /usr/bin/systemctl`).OK()
		const changes = "grep -oE '(try-restart|start|stop|kill) .*' /run/asked"
		const upgrade = "start grantfs-drain.service\ntry-restart grantd.service\ntry-restart grantfs-serve.service"
		in.section("From the package", release)
		in.Sh("/", changes).Prints(upgrade)
		in.Grantd.Stop()
		in.Grantd.Start()
		step("upgraded")
		in.section("Upgrading and removing", release)
		in.Sh("/", "! command -v grantfs && ! test -e /usr/share/doc/grantfs").OK()
		in.Sh("/", enabled).Prints("")
		in.Sh("/", changes).Prints(upgrade)
		step("purged")
		box.Wait().OK()
		in.Holds("outputs/end", "end\n")

		in.section("From the package", release)
		in.Grantd.Restart()
		in.Grantfs("keys", "show", "--json").Prints(keys)
		in.Sh(in.TempDir(), "test -e /etc/grantfs/node.yaml; grantfs receipt get last > receipt; grantfs receipt verify receipt").OK()
	})
}

// installImages checks that the images which a release's manifests name start, and hold the programs of its tarball.
func installImages(in installation, archive string) {
	in.Ctr("images", "import", archive).OK()
	for name, program := range map[string]string{"grantd": "grantd", "node": "containerd-shim-grantfs-v1"} {
		ref, root := fmt.Sprintf("docker.io/grantfs/%s:%s", name, installVersion), in.TempDir()
		in.Sh("/usr/local/share/doc/grantfs/docs/deploy/kubernetes",
			fmt.Sprintf("grep -F 'newName: grantfs/%s, newTag: %s}' kustomization.yaml", name, installVersion)).OK()
		in.Nerdctl("run", "--rm", "--net", "none", "--pull", "never", "--user", "65532", ref, "--version").
			Prints(in.Command(program, "--version").Run().OK())
		in.Ctr("images", "mount", ref, root).OK()
		in.Sh(root+"/usr/bin", "cmp "+program+" /usr/local/bin/"+program+"; cmp grantfs /usr/local/bin/grantfs").OK()
		if name == "grantd" && !x509.NewCertPool().AppendCertsFromPEM([]byte(in.ReadFile(root+"/etc/ssl/certs/ca-certificates.crt"))) {
			in.t.Error("grantd's image has no CA certificate")
		}
		in.Ctr("images", "unmount", "--rm", root).OK()
	}
}
