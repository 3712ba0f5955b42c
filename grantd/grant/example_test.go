package grant_test

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// A service that is handed a grant checks it against grantd's public keys, and then asks it about paths.
func ExampleVerify() {
	token, jwks := issue() // from the caller, and from `grantfs keys show --json`

	var keys grant.KeySet
	if err := json.Unmarshal(jwks, &keys); err != nil {
		log.Fatal(err)
	}
	claims, err := grant.Verify(token, keys, "builder", time.Now())
	if err != nil {
		log.Fatal(err)
	}
	rules, err := claims.Rules()
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range []string{"src/main.go", "src/key.pem"} {
		d := rules.Check(grant.Read, path, false)
		fmt.Println(path, d.Allowed, "because", d.Rule)
	}
	// Output:
	// src/main.go true because it matches the allow pattern src
	// src/key.pem false because it matches the deny pattern **/*.pem
}

func ExampleScope_Child() {
	now := time.Now()
	parent, _, err := grant.Scope{Read: []string{"docs/*.md"}}.Root(grant.Workspace{Bucket: "demo"}, "root", "planner", now)
	if err != nil {
		log.Fatal(err)
	}
	_, _, err = grant.Scope{Read: []string{"docs/**"}}.Child(parent, "reviewer", now)
	fmt.Println(err)
	// Output: the child could read docs/a, which its parent cannot
}

// issue does grantd's part.
func issue() (token string, jwks []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		log.Fatal(err)
	}
	scope := grant.Scope{Read: []string{"src"}, Deny: []string{"*.pem"}}
	claims, _, err := scope.Root(grant.Workspace{Bucket: "demo"}, "root", "builder", time.Now())
	if err != nil {
		log.Fatal(err)
	}
	token, err = grant.NewSigner(private).Sign(claims)
	if err != nil {
		log.Fatal(err)
	}
	jwks, err = json.Marshal(grant.NewKeySet(public))
	if err != nil {
		log.Fatal(err)
	}
	return token, jwks
}
