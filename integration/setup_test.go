package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/postgres"
)

const (
	tlsAddress        = "127.0.0.1:7443"
	certFile, keyFile = "/etc/grantfs/grantd.crt", "/etc/grantfs/grantd.key"
	policyFile        = "/etc/grantfs/policy.yaml"
	credentialFile    = "/etc/grantfs/node.key"
)

// These times are as short as a busy machine allows. Other tests run while one waits for them.
const (
	// shortTTL leaves time to start a sandbox and act in it before its grant runs out.
	shortTTL = "15s"
	// quickFreeze is several of grantd's heartbeats long, so that a run freezes only when grantd is really gone.
	quickFreeze = "freeze_after: 5s"
)

// tlsFiles are those that tlsConfig names, for rig.Options. The policy is empty.
func tlsFiles(t testing.TB) map[string]string {
	cert, key := grantdtest.Certificate(t)
	return map[string]string{certFile: cert, keyFile: key, policyFile: ""}
}

// tlsConfig is the lines of grantd's configuration with which it serves other machines.
func tlsConfig(address string) string {
	return fmt.Sprintf("policy: %s\ntls: {listen: %q, cert_file: %s, key_file: %s}\n", policyFile, address, certFile, keyFile)
}

// admit gives the node an API key, and writes a policy with that key under name, followed by the given rules.
func admit(r *rig.Rig, name, rules string) {
	r.WriteFile(policyFile, r.Sh("/", "grantd api-key "+name+" 2>&1 >"+credentialFile).OK()+"\n"+rules)
}

// remoteNode is the configuration of a node that calls a grantd with the credential from admit.
func remoteNode(address string) string {
	return fmt.Sprintf("{grantd: 'https://%s', credential_file: %s, ca_file: %s}", address, credentialFile, certFile)
}

// startPostgres starts a server that ends with the rig.
func startPostgres(r *rig.Rig) *postgres.Server {
	server, err := postgres.New()
	r.Check(err)
	return server
}

// newLedger returns the URL of an empty database, and the lines of grantd's configuration that make it the ledger.
func newLedger(r *rig.Rig, server *postgres.Server) (url, config string) {
	const secretsKeyFile = "/etc/grantfs/secrets.key"
	r.WriteFile(secretsKeyFile, strings.Repeat("5e", 32))
	url, err := server.NewDatabase()
	r.Check(err)
	return url, "ledger: " + url + "\nsecrets_key_file: " + secretsKeyFile + "\n"
}
