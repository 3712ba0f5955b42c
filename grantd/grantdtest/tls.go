package grantdtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
)

// Certificate returns a self-signed certificate for 127.0.0.1 and its key, as PEM.
func Certificate(t testing.TB) (cert, key string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

// WithPolicy is an option that gives grantd a policy, and a TLS address for the callers that it names.
func WithPolicy(t testing.TB, policy string) func(*grantd.Config) {
	t.Helper()
	cert, key := Certificate(t)
	return func(c *grantd.Config) {
		c.Policy = writeFile(t, policy)
		c.TLS = grantd.TLS{Listen: "127.0.0.1:0", CertFile: writeFile(t, cert), KeyFile: writeFile(t, key)}
	}
}

// CAFile returns the file of the certificate with which grantd serves URL.
func (d *Daemon) CAFile() string { return d.config.TLS.CertFile }

// Remote returns a client that calls URL with an API key or an OIDC token.
func (d *Daemon) Remote(credential string) *api.Client {
	d.t.Helper()
	client, err := api.Dial(api.Endpoint{Addr: d.URL, CAFile: d.CAFile(), CredentialFile: writeFile(d.t, credential+"\n")})
	d.must(err)
	return client
}

func writeFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
