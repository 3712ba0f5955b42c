package grant

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

var (
	key      = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	otherKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, 32))
	public   = ed25519.PublicKey(key[ed25519.SeedSize:])
	keys     = NewKeySet(public)
)

func sign(t testing.TB, key ed25519.PrivateKey, c *Claims) string {
	t.Helper()
	token, err := NewSigner(key).Sign(c)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func TestTokensVerifyHereAndWithAnotherLibrary(t *testing.T) {
	want := mint(t, Workspace{"demo", "a"}, scopeOf("read=src deny=*.pem write=build"))
	token := sign(t, key, want)
	jwks, err := json.Marshal(keys)
	if err != nil {
		t.Fatal(err)
	}
	var published KeySet
	var plain struct{ Keys []map[string]string }
	if err := errors.Join(json.Unmarshal(jwks, &published), json.Unmarshal(jwks, &plain)); err != nil {
		t.Fatal(err)
	}
	if got, err := Verify(token, published, "agent", epoch); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}

	parsed, err := jwt.Parse(token, func(token *jwt.Token) (any, error) {
		if token.Header["kid"] != plain.Keys[0]["kid"] || token.Header["typ"] != "grantfs-grant+jwt" {
			return nil, fmt.Errorf("header %v", token.Header)
		}
		x, err := base64.RawURLEncoding.DecodeString(plain.Keys[0]["x"])
		return ed25519.PublicKey(x), err
	}, jwt.WithValidMethods([]string{"EdDSA"}), jwt.WithAudience("agent"), jwt.WithSubject("user"), jwt.WithIssuer("grantd"),
		jwt.WithExpirationRequired(), jwt.WithTimeFunc(func() time.Time { return epoch }))
	if err != nil {
		t.Fatal(err)
	}
	if claims, _ := parsed.Claims.(jwt.MapClaims); fmt.Sprint(claims["workspace"], claims["deny_patterns"]) != "s3://demo/a[**/*.pem .git]" {
		t.Errorf("got %v", claims)
	}
}

func TestVerifyRefuses(t *testing.T) {
	c := mint(t, demo, scopeOf("read=src"))
	good := sign(t, key, c)
	type edits = map[string]any
	// forge has the other library sign good again, with fields replaced or, where nil, removed.
	forge := func(method jwt.SigningMethod, key any, header, claims edits) string {
		payload := jwt.MapClaims{}
		token, _, err := jwt.NewParser().ParseUnverified(good, payload)
		if err != nil {
			t.Fatal(err)
		}
		token.Method, token.Header["alg"] = method, method.Alg()
		maps.Copy(token.Header, header)
		maps.Copy(payload, claims)
		for _, fields := range []edits{token.Header, payload} {
			maps.DeleteFunc(fields, func(_ string, value any) bool { return value == nil })
		}
		text, err := token.SignedString(key)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	ed := func(header, claims edits) string { return forge(jwt.SigningMethodEdDSA, key, header, claims) }
	if _, err := Verify(ed(nil, nil), keys, "agent", epoch); err != nil {
		t.Fatalf("unchanged: %v", err)
	}
	wide := ed(nil, edits{"allow_patterns": []string{"**"}})
	for reason, test := range map[string]struct {
		token string
		want  error
	}{
		`algorithm is "none"`:      {forge(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil, nil), ErrMalformed},
		`algorithm is "HS256"`:     {forge(jwt.SigningMethodHS256, []byte(public), nil, nil), ErrMalformed},
		"another grantd":           {sign(t, otherKey, c), ErrUnknownKey},
		"forged":                   {forge(jwt.SigningMethodEdDSA, otherKey, nil, nil), ErrSignature},
		"changed after":            {wide[:strings.LastIndex(wide, ".")] + good[strings.LastIndex(good, "."):], ErrSignature},
		"names no key":             {ed(edits{"kid": nil}, nil), ErrMalformed},
		`"grantfs-receipt+jwt"`:    {ed(edits{"typ": "grantfs-receipt+jwt"}, nil), ErrMalformed},
		`type is ""`:               {ed(edits{"typ": nil}, nil), ErrMalformed},
		`is for "other"`:           {ed(nil, edits{"aud": "other"}), ErrAudience},
		`agent ""`:                 {ed(nil, edits{"aud": nil}), ErrMalformed},
		"no expiry":                {ed(nil, edits{"exp": nil}), ErrMalformed},
		"ran out":                  {ed(nil, edits{"exp": epoch.Unix()}), ErrExpired},
		"clock":                    {ed(nil, edits{"nbf": epoch.Unix() + 61}), ErrNotYet},
		`unknown field "devices"`:  {ed(nil, edits{"devices": "*"}), ErrMalformed},
		"version 2":                {ed(nil, edits{"ver": 2, "devices": "*"}), ErrMalformed},
		"no workspace":             {ed(nil, edits{"workspace": nil}), ErrMalformed},
		"not a mode":               {ed(nil, edits{"mode": "root"}), ErrMalformed},
		"17 ancestors":             {ed(nil, edits{"chain": make([]string, MaxDepth+1)}), ErrMalformed},
		"1001 patterns":            {ed(nil, edits{"allow_patterns": make([]string, MaxPatterns+1)}), ErrMalformed},
		"the limit is 65536":       {good + strings.Repeat("A", MaxTokenSize), ErrMalformed},
		"three parts":              {"", ErrMalformed},
		"plain base64url":          {good[:len(good)-1] + string(good[len(good)-1]+1), ErrMalformed},
		"it is not plain base64ur": {good + "\n", ErrMalformed},
	} {
		if got, err := Verify(test.token, keys, "agent", epoch); got != nil || !errors.Is(err, test.want) || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v", reason, err)
		}
	}
	if _, err := Verify(good, KeySet{}, "agent", epoch); !errors.Is(err, ErrUnknownKey) {
		t.Errorf("no keys: %v", err)
	}
}

func TestTheLargestGrantFitsAToken(t *testing.T) {
	var s Scope
	for i := range MaxPatterns {
		s.Read = append(s.Read, fmt.Sprintf("%0*d", MaxPatternBytes/MaxPatterns, i))
	}
	if _, err := Verify(sign(t, key, mint(t, demo, s)), keys, "agent", epoch); err != nil {
		t.Error(err)
	}
}

func FuzzToken(f *testing.F) {
	c := mint(f, demo, scopeOf("read=src deny=*.pem write=build"))
	c.ID = "fixed" // so that every fuzzing process makes the same token
	good := sign(f, key, c)
	f.Add(good, []byte(`{"ver":1,"sub":"u","aud":"a","jti":"i","exp":1,"workspace":"s3://b","mode":"direct","write_prefixes":["a","/"]}`))
	f.Add("e30.e30.", []byte("null"))
	f.Fuzz(func(t *testing.T, token string, payload []byte) {
		if _, err := Verify(token, keys, "agent", epoch); (err == nil) != (token == good) {
			t.Fatalf("only the token that was signed may verify: %v", err)
		}
		if c, err := parseClaims(payload); err == nil {
			if rules, err := c.Rules(); err == nil && rights(rules, Reserved+"/a") != "" {
				t.Fatal("the reserved area is reachable")
			}
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	c := mint(b, demo, scopeOf("read=src/** deny=*.pem write=build"))
	for _, depth := range []int{0, MaxDepth} {
		for len(c.Chain) < depth {
			c.Chain = append(c.Chain, c.ID)
		}
		token := sign(b, key, c)
		b.Run(fmt.Sprint("depth=", depth), func(b *testing.B) {
			for b.Loop() {
				if _, err := Verify(token, keys, "agent", epoch); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
