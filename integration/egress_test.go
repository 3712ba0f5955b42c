package integration

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// egressServeMail answers on port 25 of the rig's own network in SMTP, where the server speaks first.
func egressServeMail(t *testing.T, r *rig.Rig) {
	listener, err := net.Listen("tcp", ":25")
	r.Check(err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, "220 ready\r\n")
			for line := make([]byte, 512); err == nil; {
				_, err = conn.Read(line)
				if err == nil {
					_, err = io.WriteString(conn, "250 mail\r\n")
				}
			}
			conn.Close()
		}
	}()
}

func TestEgressByMethodAndPath(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "egress_addresses: [127.0.0.2/32]", Files: map[string]string{
		"/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 www.example.test other.example.test unlisted.test\n",
	}})
	ca := networkServe(t, r)
	r.Put("ca.pem", ca)
	r.WriteFile("/etc/ssl/certs/example.test.pem", ca) // for the gateway and grantd
	const (
		base = "http://127.0.0.1:61080/https/www.example.test"
		// status prints only the status of a request.
		status = "status() { curl -s --path-as-is -o /dev/null -w '%{http_code} ' \"$@\"; }\n"
	)
	mint := func(scope ...string) string {
		return r.Mint(append(scope, "--read", "ca.pem", "--capture", "off")...)
	}
	run := func(r *rig.Rig, token, script string) rig.Result {
		return r.Grantfs("run", "--grant", token, r.Debian(), "--", "sh", "-c", status+script)
	}
	contains := func(t *testing.T, text string, wants ...string) {
		t.Helper()
		for _, want := range wants {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in %s", want, text)
			}
		}
	}
	receipt := func(r *rig.Rig) string {
		return r.Sh(r.TempDir(), "grantfs receipt get last > receipt; grantfs receipt verify receipt; cat receipt").OK()
	}

	t.Run("curl", func(t *testing.T) {
		r := r.For(t)
		token := mint("--egress", "GET https://www.example.test/simple/**", "--egress", "GET http://www.example.test/hello.txt",
			"--egress", "GET https://unlisted.test/**")
		res := run(r, token, `base=`+base+`
			curl -sS http://www.example.test/hello.txt
			status -L $base/simple/greet
			status --request-target https://www.example.test/simple/ http://www.example.test
			status --http2 -H 'Host: other.example.test' http://www.example.test/hello.txt; echo allowed
			status $base/hello.txt; status -X PUT $base/simple/; status -H 'X-HTTP-Method-Override: PUT' $base/simple/
			for path in ../hello.txt %2e%2e/hello.txt ..%2fhello.txt /greet '..\hello.txt' '..;/hello.txt'; do status "$base/simple/$path"; done
			echo refused
			curl -sS http://127.0.0.1:61080/https/unlisted.test/hello.txt
			curl -sS --cacert ca.pem https://www.example.test/simple/; grantfs whoami`)
		res.Exits(0, "response 403", "GET http://www.example.test/hello.txt")
		contains(t, res.Stdout, "hello\n200 200 200 allowed\n"+strings.Repeat("403 ", 9)+"refused\n", "certificate is valid for *.example.test",
			"GET https://www.example.test/simple/**", base+"/PATH", "--egress 'PUT https://www.example.test/simple/'")
		contains(t, receipt(r), `"requested"`, "GET https://www.example.test/simple/greet/")
		contains(t, r.Grantfs("grant", "explain", token, "--egress", "GET https://www.example.test/simple/a?b", "--egress", "www.example.test").OK(),
			"allowed: it matches the egress rule GET https://www.example.test/simple/**", "refused: only certain requests")
	})

	t.Run("git clones and cannot push", func(t *testing.T) {
		r := r.For(t)
		file := r.TempDir() + "/scope.yaml"
		r.WriteFile(file, "egress:\n  - GET https://www.example.test/*/info/refs\n  - POST https://www.example.test/*/git-upload-pack\n")
		res := run(r, mint("--file", file), `cd /tmp; git clone -q `+base+`/repo.git; cd repo; cat hello.txt
			git -c user.name=a -c user.email=a@example.test commit -qm two --allow-empty; git push -q || echo refused`)
		res.Exits(0, "--egress 'POST https://www.example.test/repo.git/git-receive-pack'")
		contains(t, res.Stdout, "hello\nrefused")
	})

	t.Run("asked for", func(t *testing.T) {
		r := r.For(t)
		box := r.Sandbox(mint("--may-ask"), r.Debian(), status+`status `+base+`/hello.txt
			grantfs ask --egress 'GET https://www.example.test/*.txt' 2>/dev/null
			status `+base+`/hello.txt; status `+base+`/greet; echo done`).Start()
		var request []string
		r.Eventually("the request is listed", func() bool {
			request = regexp.MustCompile(`"id": *"(\w+)"`).FindStringSubmatch(r.Grantfs("requests", "ls", "--json").OK())
			return request != nil
		})
		r.Grantfs("requests", "approve", request[1]).OK()
		box.Wait().Prints("403 200 403 done")
		receipt(r)
	})

	t.Run("a secret's upstream", func(t *testing.T) {
		r := r.For(t)
		r.Sh("/", "echo a-dummy-token | grantfs secret set site --upstream https://www.example.test/simple").OK()
		res := run(r, mint("--secret", "site GET /greet/*.whl"), `wheel=$SITE_URL/greet/greet-1-py3-none-any.whl
			status $wheel; status -X DELETE $wheel; status $SITE_URL/greet/; status $SITE_URL/greet/a%2fb.whl`)
		res.Exits(0, "--secret 'site GET /greet/'")
		contains(t, res.Stdout, "200 403 403 403")
		contains(t, receipt(r), "site GET /greet/greet-1-py3-none-any.whl")
	})

	t.Run("a tunnel's server name", func(t *testing.T) {
		r := r.For(t)
		egressServeMail(t, r)
		res := run(r, mint("--egress", "www.example.test", "--egress", "www.example.test:25"), `
			cat > /tmp/get.py <<-END
				import http.client, ssl, sys
				c = http.client.HTTPConnection("127.0.0.1", 61080); c.set_tunnel("www.example.test", 443); c.connect()
				ssl.create_default_context(cafile="ca.pem").wrap_socket(c.sock, server_hostname=sys.argv[1])
			END
			for name in www.example.test other.example.test; do
				curl -sS --cacert ca.pem --connect-to ::www.example.test: -o /dev/null https://$name/hello.txt; a=$?
				openssl s_client -proxy 127.0.0.1:61080 -connect www.example.test:443 -servername $name </dev/null >/dev/null 2>&1; b=$?
				python3 /tmp/get.py $name 2>/dev/null; echo $name $a $b $?
			done
			curl -sS -X NOOP smtp://www.example.test:25/ --proxytunnel`)
		res.Exits(0, "access denied", "--egress other.example.test")
		contains(t, res.Stdout, "www.example.test 0 0 0\nother.example.test 35 1 1\n250 mail")
		receipt(r)
	})
}
