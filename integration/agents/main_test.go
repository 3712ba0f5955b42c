// Package agents runs real coding agents, from the image in docs/deploy/agents, against a scripted provider.
package agents

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

var imageName = flag.String("image", "agents", "the root file system that integration/tools/install.sh has built")

func TestMain(m *testing.M) {
	rig.EnterEach(nil)
	m.Run()
}

const (
	platformKey = "the-platform's-own-key"
	providerIP  = "127.0.0.2"
	authority   = "/etc/provider.pem"
)

var providerHosts = []string{"api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"}

// start returns a rig whose grantd has no configuration. Inside the rig, the providers' names lead to handler.
func start(t *testing.T, handler http.Handler, provider string) *rig.Rig {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{DNSNames: providerHosts, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(err)
	server := httptest.NewUnstartedServer(handler)
	must(server.Listener.Close())
	server.Listener, err = net.Listen("tcp", providerIP+":443")
	must(err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)

	t.Setenv("SSL_CERT_FILE", authority)
	r := rig.New(t, rig.Options{Timeout: 10 * time.Minute, Files: map[string]string{
		authority:    string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		"/etc/hosts": "127.0.0.1 localhost\n" + providerIP + " " + strings.Join(providerHosts, " ") + "\n",
	}})
	set := r.Command("grantfs", "secret", "set", provider, "--platform", "--internal")
	set.Stdin = strings.NewReader(platformKey + "\n")
	set.Run().OK()
	return r
}
