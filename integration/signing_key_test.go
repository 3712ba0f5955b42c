package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestTheLedgerAloneCannotSign(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint("--read", "/")
	r.Grantd.Stop()
	refused := func(cause string) {
		serve := r.Command("grantd", "serve", "--store", rig.StoreURL)
		serve.Env = r.StoreEnv()
		serve.Run().Exits(1, cause, "secrets_key_file", "grantd restored")
	}
	r.Sh(grantdState, "mv secrets.key ../kept.key").OK()
	refused("no such file")
	r.Sh(grantdState, "test ! -e secrets.key; printf %064d 7 > secrets.key").OK()
	refused("the signing key has another key")

	r.Sh(grantdState, "mv ../kept.key secrets.key").OK()
	r.Grantd.Start()
	r.Grantfs("ws", "ls", "--grant", token).OK()

	// Losing the key revokes the live grants, and loses nothing else.
	r.Grantd.Stop()
	r.Sh(grantdState, "rm secrets.key; grantd restored").OK()
	r.Grantd.Start()
	r.Grantfs("ws", "ls", "--grant", token).Exits(77, "revoked")
	r.Grantfs("ws", "ls", "--grant", r.Mint("--read", "/")).OK()
}
