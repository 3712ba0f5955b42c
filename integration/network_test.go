package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// networkPackages makes a certificate for *.example.test, a git repository, a wheel and an npm package.
const networkPackages = `
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -days 1 \
		-subj /CN=example.test -addext 'subjectAltName=DNS:*.example.test'
	echo hello > hello.txt
	git init -q work; cp hello.txt work; git -C work add .; git -C work -c user.name=a -c user.email=a@example.test commit -qm one
	git clone -q --bare work repo.git; git -C repo.git config http.receivepack true
	mkdir -p simple/greet wheel/greet-1.dist-info package
	cd wheel; echo 'print("hello")' > greet.py; touch greet-1.dist-info/RECORD
	printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1\n' > greet-1.dist-info/METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > greet-1.dist-info/WHEEL
	python3 -m zipfile -c ../simple/greet/greet-1-py3-none-any.whl *; cd ..
	echo '{"name": "greet", "version": "1.0.0"}' > package/package.json; echo 'console.log("hello")' > package/index.js
	tar czf greet.tgz package`

// networkServe serves those on ports 80 and 443 of the rig's own network, and returns the certificate.
func networkServe(t *testing.T, r *rig.Rig) string {
	r.Sandbox(r.Mint("--capture", "off"), r.Debian(), "cd /tmp"+networkPackages+"; tar cf /workspace/outputs/site.tar .").Run().OK()
	dir := r.TempDir()
	unpack := r.Script(dir, "tar x")
	unpack.Stdin = strings.NewReader(r.Get("outputs/site.tar"))
	unpack.Run().OK()

	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(dir)))
	mux.Handle("/repo.git/", &cgi.Handler{
		Path: r.Sh(dir, "git --exec-path").OK() + "/git-http-backend", Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"},
	})
	mux.HandleFunc("/greet", func(w http.ResponseWriter, req *http.Request) {
		scheme := map[bool]string{true: "http", false: "https"}[req.TLS == nil]
		fmt.Fprintf(w, `{"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greet", "version": "1.0.0", "dist": {"tarball": "%s://%s/greet.tgz"}}}}`, scheme, req.Host)
	})
	mux.HandleFunc("/endless", func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintln(w, "streaming")
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	})
	server := &http.Server{Handler: mux}
	t.Cleanup(func() { server.Close() })
	plain, err := net.Listen("tcp", ":80")
	r.Check(err)
	secure, err := net.Listen("tcp", ":443")
	r.Check(err)
	go func() { _ = server.Serve(plain) }()
	go func() { _ = server.ServeTLS(secure, dir+"/ca.pem", dir+"/key.pem") }()
	return r.ReadFile(dir + "/ca.pem")
}

func TestNetwork(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "egress_addresses: [127.0.0.2/32]", Files: map[string]string{
		"/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 www.example.test other.test\n127.0.0.3 inside.example.test\n",
	}})
	r.Put("ca.pem", networkServe(t, r))
	// The tools are told whom to trust, and nothing about the proxy.
	var trust []string
	for _, name := range []string{"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS"} {
		trust = append(trust, "-e", name+"=/workspace/ca.pem")
	}
	mint := func(scope ...string) string {
		return r.Mint(append(scope, "--read", "ca.pem", "--capture", "off")...)
	}

	for tool, script := range map[string]string{
		"curl": `curl -fsS $url/hello.txt`,
		"git": `git clone -q $url/repo.git .; git -c user.name=a -c user.email=a@example.test commit -qm $url --allow-empty
			git push -q; cat hello.txt`,
		"pip": `python3 $(ls /usr/share/python-wheels/pip-*)/pip install -q --disable-pip-version-check --no-cache-dir \
			$([ $scheme = https ] || echo --trusted-host www.example.test) --index-url $url/simple --target . greet; python3 -m greet`,
		"npm": `npm install --silent --no-audit --no-update-notifier --cache cache --registry $url greet; node -r greet -e ''`,
	} {
		t.Run(tool, func(t *testing.T) {
			r := r.For(t)
			r.Sandbox(mint("--egress", "*.example.test"), r.Debian(),
				"for scheme in http https; do cd $(mktemp -d); url=$scheme://www.example.test\n"+script+"\ndone", trust...).
				Run().Prints("hello\nhello")
		})
	}

	t.Run("refusals", func(t *testing.T) {
		r := r.For(t)
		res := r.Grantfs("run", "--grant", mint("--egress", "*.example.test"), r.Debian(), "--", "sh", "-c", `
			curl -sS http://www.example.test/hello.txt http://other.test/ http://inside.example.test/ https://other.test:8443/
			curl -sS --noproxy '*' http://127.0.0.2/hello.txt; echo "around the proxy: $?"
			grantfs whoami`)
		res.Exits(0, "response 403", "www.example.test:80", "--egress other.test")
		for _, want := range []string{
			"hello\n", "hint: mint with --egress other.test\n", "add 127.0.0.3/32 to egress_addresses", "around the proxy: 7",
			"connect to other.test:8443", "--egress other.test:8443",
		} {
			if !strings.Contains(res.Stdout, want) {
				t.Errorf("no %q in %s", want, res)
			}
		}
	})

	t.Run("loopback is the sandbox's own", func(t *testing.T) {
		r := r.For(t)
		// BusyBox's wget ignores no_proxy. The node has a server on port 80 throughout, and the sandbox only at the end.
		r.Sandbox(mint(), r.Busybox(), `wget -qO- http://localhost/hello.txt 2>&1 | grep -o 403
			echo own > /tmp/hello.txt; httpd -p 127.0.0.1:80 -h /tmp; wget -qO- http://localhost/hello.txt`).Run().Prints("403\nown")
	})

	t.Run("widened, then revoked", func(t *testing.T) {
		r := r.For(t)
		token := mint("--may-ask")
		box := r.Sandbox(token, r.Debian(), `curl -sS http://www.example.test/
			grantfs ask --egress www.example.test --reason docs; curl -sSN https://www.example.test/endless`, trust...).Start()
		box.Await("grantfs ask --egress www.example.test")
		var request []string
		r.Eventually("the request is listed", func() bool {
			request = regexp.MustCompile(`"id": *"(\w+)"`).FindStringSubmatch(r.Grantfs("requests", "ls", "--json").OK())
			return request != nil
		})
		r.Grantfs("requests", "approve", request[1]).OK()
		box.Await("streaming")
		r.Grantfs("grant", "revoke", token).OK()
		box.Wait().Exits(77)
	})

	t.Run("open", func(t *testing.T) {
		r := r.For(t)
		// The bridge and its addresses are in the rig's own namespace.
		r.Sh("/", "ip address add 169.254.7.7/32 dev lo; ip address add 192.0.2.1/32 dev lo").OK()
		defer r.Sh("/", "ip address del 169.254.7.7/32 dev lo; ip address del 192.0.2.1/32 dev lo")
		const script = `for host in 192.0.2.1 169.254.7.7; do curl -s -m 30 $host/hello.txt || echo "failed: $?"; done; echo $http_proxy`
		run := func(flags ...string) rig.Result {
			return r.Nerdctl(slices.Concat([]string{"run", "--rm"}, flags, []string{r.Debian(), "sh", "-c", script})...)
		}
		open := rig.GrantFlags(mint("--network", "open"))
		run().Prints("hello\nhello")
		run(open...).Prints("hello\nfailed: 7")
		run(append(open, "--net", "host")...).Fails("--net")
	})
}
