package agents

import (
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/grantfs/grantfs/integration/rig"
)

// serveGit answers git over ssh, for anyone, with the repository in dir.
func serveGit(t *testing.T, r *rig.Rig, dir string) {
	_, key, err := ed25519.GenerateKey(nil)
	r.Check(err)
	signer, err := ssh.NewSignerFromKey(key)
	r.Check(err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	listener, err := net.Listen("tcp", providerIP+":22")
	r.Check(err)
	t.Cleanup(func() { listener.Close() })
	session := func(conn net.Conn) error {
		defer conn.Close()
		server, channels, requests, err := ssh.NewServerConn(conn, config)
		if err != nil {
			return err
		}
		go ssh.DiscardRequests(requests)
		channel, requests, err := (<-channels).Accept()
		if err != nil {
			return err
		}
		for request := range requests {
			if err := request.Reply(true, nil); err != nil || request.Type == "exec" {
				break
			}
		}
		pack := exec.Command("git", "upload-pack", dir)
		pack.Stdin, pack.Stdout = channel, channel
		err = pack.Run()
		_, sendErr := channel.SendRequest("exit-status", false, make([]byte, 4))
		err = errors.Join(err, sendErr, channel.Close())
		_ = server.Wait() // it always says why the connection ended
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if err := session(conn); err != nil {
				t.Log(err)
			}
		}
	}()
}

func TestProgramsThatIgnoreTheProxy(t *testing.T) {
	r := start(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, "hello from "+req.Host) }), "openai")
	r.SetNode("egress_addresses: [" + providerIP + "/32]")
	r.Put("ca.pem", r.ReadFile(authority))
	repo := r.TempDir()
	r.Sh(repo, "git init -q; echo cloned > file; git add .; git -c user.name=a -c user.email=a@example.test commit -qm first").OK()
	serveGit(t, r, repo)
	host, refused := providerHosts[0], providerHosts[1]

	out := r.Grantfs("run", "--workspace", rig.Workspace, "--read", "ca.pem", "--egress", host, "--egress", host+":22", r.Prepared(*imageName), "sh", "-ec", `
		get() { NODE_EXTRA_CA_CERTS=ca.pem node -e "fetch('https://$1/').then(r => r.text(), e => e.cause.code).then(console.log)"; }
		get `+host+`; get `+refused+`
		GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git clone -q git@`+host+`:repo /tmp/repo; cat /tmp/repo/file
		grantfs whoami`).OK()
	if want := "hello from " + host + "\nENOTFOUND\ncloned\n"; !strings.HasPrefix(out, want) || !strings.Contains(out, "connect to "+refused) {
		t.Errorf("got %s\nwant %sand a refusal of %s", out, want, refused)
	}
	if shown := r.Grantfs("runs", "show", "last").OK(); !strings.Contains(shown, host+":22") || !strings.Contains(shown, host+":443") {
		t.Errorf("the record lacks the connections:\n%s", shown)
	}
}
