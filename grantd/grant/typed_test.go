package grant

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

func TestSlipsAreRefusedWithTheRightSpelling(t *testing.T) {
	const both = `write --deny '*.pem' --deny '*.key' (in a file, ["*.pem", "*.key"])`
	for typed, want := range map[string]string{
		"*.pem,*.key":            `--deny: "*.pem,*.key" is one value with a comma in it: ` + both + `, or for a file of that very name '*.pem\,*.key'`,
		"*.pem *.key":            both,
		"*.pem, *.key":           both,
		"*.pem;*.key":            both,
		"*.pem|*.key":            both,
		"*.pem\n*.key":           both,
		`["*.pem", "*.key"]`:     both,
		"*.{pem,key},.env":       "write --deny '*.{pem,key}' --deny .env",
		"*.{pem, key}":           "a space in it: write '*.{pem,key}',",
		"*.{pem|key}":            "write '*.{pem,key}',",
		"*.[c,h]":                "write '*.[ch]',",
		".env ":                  "write .env,",
		"- .env":                 "write .env,",
		".env\r":                 `with '\r' in it: write .env,`,
		".env\u00a0":             "write .env,",
		"\u200b.env":             "write .env,",
		"my notes":               `very name 'my\ notes'`,
		"/home/me/app/.env":      "from the workspace's root, as in .env; if that is where it starts, write ./home/me/app/.env",
		"/app/*.pem":             "a path on your machine",
		"~/app/.env":             "a path on your machine",
		"$HOME/.env":             "a path on your machine",
		"${PWD}/.env":            "a path on your machine",
		"C:/app/.env":            "a path on your machine",
		`config\.env`:            "a Windows path or a regular expression",
		`.*\.pem`:                "a Windows path or a regular expression",
		"^secrets":               "a regular expression",
		"'*.pem'":                "starts with a quote",
		"“*.pem”":                "starts with a quote",
		"--write":                "starts with a dash",
		"app/[id]/key.ts":        `write 'app/\[id\]/key.ts'`,
		"pages/[...private].tsx": `write 'pages/\[...private\].tsx'`,
	} {
		_, _, err := Scope{Deny: []string{typed}}.Root(demo, "u", "a", epoch)
		wantError(t, typed, err, want)
	}
}

func TestEveryListOfPathsRefusesSlips(t *testing.T) {
	list := []string{"src,docs"}
	for flag, s := range map[string]Scope{"read": {Read: list}, "write": {Write: list}, "protect": {Protect: list}, "scratch": {Scratch: list}} {
		want := "write --" + flag + " src --" + flag + " docs"
		_, _, err := s.Root(demo, "u", "a", epoch)
		wantError(t, "mint", err, want)
		_, _, err = s.Child(mint(t, demo, scopeOf("write=/")), "a", epoch)
		wantError(t, "delegate", err, want)
		_, _, err = mint(t, demo, Scope{}).Widen(s, epoch)
		wantError(t, "ask", err, want)
	}
	_, _, err := Scope{Outputs: "out "}.Root(demo, "u", "a", epoch)
	wantError(t, "outputs", err, "write out,")
	_, _, err = scopeOf(`write=src\docs`).Root(demo, "u", "a", epoch)
	wantError(t, "prefix", err, "directories are separated by /")
	_, err = NewMatcher("--exclude", list)
	wantError(t, "exclude", err, "write --exclude src --exclude docs")
	_, err = NewCeiling(Scope{Deny: []string{".env, secrets"}})
	wantError(t, "policy", err, `deny: ".env, secrets" is one value with a comma in it: write [".env", "secrets"]`)
	_, err = NewCeiling(Scope{Deny: []string{"s3://a/x s3://b/y"}})
	wantError(t, "policy", err, `write ["s3://a/x", "s3://b/y"]`)
	_, err = NewSourceMark("acme/a", []string{"s3://a/x,s3://b/y"})
	wantError(t, "sources", err, `write ["s3://a/x", "s3://b/y"]`)
}

func TestEscapesNameOddFiles(t *testing.T) {
	for typed, want := range map[string][2]string{
		`my\ notes`:      {"**/my notes", "a/my notes"},
		`a\,b.csv`:       {"**/a,b.csv", "a,b.csv"},
		`{a\,b,c\ d}`:    {`**/{a\,b,c d}`, "a,b"},
		`app/\[id\]`:     {`app/\[id\]`, "app/[id]/key.ts"},
		"./home/me":      {"home/me", "home/me/x"},
		"/secrets/**":    {"secrets/**", "secrets/x"},
		"./-x":           {"-x", "-x"},
		"[Ss]ecret.[ch]": {"**/[Ss]ecret.[ch]", "Secret.h"},
		"~$*":            {"**/~$*", "~$plan.docx"},
		"it's":           {"**/it's", "it's"},
	} {
		c := mint(t, demo, Scope{Read: []string{"**"}, Deny: []string{typed}})
		rules, err := c.Rules()
		if err != nil || c.Deny[0] != want[0] || rules.Check(Read, want[1], false).Allowed {
			t.Errorf("%s: got %q, %v", typed, c.Deny, err)
		}
	}
}

func randomText(rng *rand.Rand, parts []string) string {
	var b strings.Builder
	for range 1 + rng.IntN(6) {
		b.WriteString(parts[rng.IntN(len(parts))])
	}
	return b.String()
}

var oddParts = []string{"a", "id", "/", " ", ",", ";", "\n", "*", "?", "[", "]", "{", "}", `\`, ".", "_", "!", "-", "~", "$", "'", "^", "é", "[id]", "{a,b}"}

// A hint, and the scope of a command such as `ws put`, must name exactly the file whatever its name is.
func TestAnyPathCanBeTyped(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 5_000 {
		path := randomText(rng, oddParts)
		if CheckPath(path) != nil {
			continue
		}
		for _, typed := range []string{TypedPath(path), suggested(path)} {
			s, err := Scope{Read: []string{typed}, Write: []string{typed}}.explicit()
			if err != nil {
				t.Fatalf("%q as %q: %v", path, typed, err)
			}
			if read, _ := glob.Literal(s.Read[0]); read != path || s.Write[0] != path {
				t.Fatalf("%q as %q reads %q and writes %q", path, typed, s.Read, s.Write)
			}
		}
	}
}

// Tokens hold patterns that can no longer be typed as they are. They keep their meaning, also in a replay's new grant.
func TestAnyHeldPatternKeepsItsMeaning(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 2_000 {
		held := []string{randomText(rng, oddParts)}
		if glob.Check(held[0]) != nil {
			continue
		}
		c := mint(t, demo, Scope{})
		c.Deny = held
		if _, err := c.compile(); err != nil {
			t.Fatalf("a token with %q: %v", held, err)
		}
		s, err := Scope{Deny: []string{TypedPattern(held[0])}}.explicit()
		if err != nil {
			t.Fatalf("%q: %v", held, err)
		}
		compare := newComparison()
		if !slices.Equal(s.Deny, held) && compare.beyond(s.Deny, held, nil)+compare.beyond(held, s.Deny, nil) != "" || compare.err != nil {
			t.Fatalf("%q became %q (%v)", held, s.Deny, compare.err)
		}
	}
}
