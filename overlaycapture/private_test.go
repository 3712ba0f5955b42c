package overlaycapture

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
)

func TestDotNamesInHomesArePrivate(t *testing.T) {
	s := newSandbox(t, `mkdir -p etc root home/u srv/{db,bot} app; ln -s srv/bot bot; echo 1 > root/.profile
		echo 'db:x:9:9::/srv/db/:/bin/sh' > etc/passwd`)
	s.Home = "/bot"
	const list = `find root home srv .state | sort; cat root/.local/share/agent/auth.json`
	want := s.run(`mkdir -p root/.local/share/agent .state; rm root/.profile
		echo PRIVATE | tee root/.local/share/agent/{auth.json,key.pem} root/.env {home/u,srv/db,srv/bot}/.history .state/s > /dev/null
		ln -s PRIVATE home/u/.link; ` + list)
	s.run(`echo public | tee root/notes app/.gitignore; echo SECRET > root/.netrc`)
	r := s.capture(testFilter)
	s.want(r,
		"added dir private .state",
		"added file fs app/.gitignore",
		"added file private home/u/.history",
		"added symlink private home/u/.link",
		"added file private root/.env",
		"added dir private root/.local",
		"added file skipped root/.netrc",
		"deleted file private root/.profile",
		"added file fs root/notes",
		"added file private srv/bot/.history",
		"added file private srv/db/.history")
	for name, content := range r.content {
		if strings.Contains(content, "PRIVATE") || strings.Contains(content, "auth.json") {
			t.Errorf("%s holds %q", name, content)
		}
	}
	if digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(r.private))); r.Private.Digest != digest {
		t.Errorf("the manifest has %+v for private state of the digest %s", r.Private, digest)
	}

	r.content[LayerName], s.Upper = r.private, s.mkdir()
	_, err := archive.Apply(t.Context(), s.Upper, bytes.NewReader(s.unpacked(r)),
		archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(s.Lowers))
	s.must(err)
	if got := s.run(list); got != want {
		t.Errorf("containerd unpacks the private state as\n%s\nwant\n%s", got, want)
	}
}

func TestEnvironmentFilesAndPrivateKeysAreSkipped(t *testing.T) {
	s := newSandbox(t, `mkdir -p app/node_modules root`)
	s.run(`echo A=1 | tee app/{.env,.env.example,.env.local,prod.env} app/node_modules/.env root/id_rsa{,.pub}
		openssl genpkey -algorithm ed25519 > app/signing; openssl pkey -pubout < app/signing > app/public
		printf '{"key": "%s"}' "$(sed -z 's/\n/\\n/g' app/signing)" > app/account.json
		echo 'const start = "-----BEGIN PRIVATE KEY-----"' > app/parse.js`)
	s.want(s.capture(testFilter),
		"added file skipped app/.env",
		"added file fs app/.env.example",
		"added file skipped app/.env.local",
		"added file skipped app/account.json",
		"added file layer app/node_modules/.env",
		"added file fs app/parse.js",
		"added file skipped app/prod.env",
		"added file fs app/public",
		"added file skipped app/signing",
		"added file skipped root/id_rsa",
		"added file fs root/id_rsa.pub")
}
