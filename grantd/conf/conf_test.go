package conf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestDecodeAcceptsWhatPeopleWrite(t *testing.T) {
	const plain = "read:\n  - src\ndeny: ['*.pem']\nttl: 2h\nmemory: 512Mi\ndisk: 512MB\ncapture: off\ncpus: 1.5\n"
	want := grant.Scope{Read: []string{"src"}, Deny: []string{"*.pem"}, TTL: grant.Duration(2 * time.Hour),
		Memory: 512 << 20, Disk: 512e6, Capture: new(false), CPUs: 1.5}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":            plain,
		"CRLF":             strings.ReplaceAll(plain, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + plain,
		"UTF-16":           utf16,
		"document markers": "---\n" + plain + "---\n",
		"single values":    strings.NewReplacer("\n  - ", " ", "[", "", "]", "").Replace(plain),
		"empty key":        plain + "write:\n",
		"JSON":             "\ufeff{\n\t\"read\": \"src\", \"deny\": [\"*.pem\"], \"ttl\": \"120m\", \"memory\": 536870912,\n\t\"disk\": \"512 MB\", \"capture\": false, \"cpus\": 1.5}",
	} {
		if got, err := conf.Decode[grant.Scope]("f", []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDecodeReadsValuesAsMeant(t *testing.T) {
	for text, want := range map[string]grant.Scope{
		"pids: 0100\nrate: 0089.0\ncpus: 010":                        {Pids: 100, Rate: 89, CPUs: 10},
		"pids: &n 1_000\nrate: *n\ncpus: '.5'":                       {Pids: 1000, Rate: 1000, CPUs: 0.5},
		`{"deny": ["\ud83d\udcc1/\uD83D\uDD11", "\\ud83d", "a\/b"]}`: {Deny: []string{"📁/🔑", `\ud83d`, "a/b"}},
		`deny: my\ notes`: {Deny: []string{`my\ notes`}},
	} {
		if got, err := conf.Decode[grant.Scope]("f", []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

type rule struct {
	Users       []string `yaml:"users"`
	grant.Scope `yaml:",inline"`
}

type policy struct {
	Rules []rule          `yaml:"rules"`
	Named map[string]rule `yaml:"named"`
}

func TestDecodeNested(t *testing.T) {
	const text = `
rules:
  users: 1000
  read: &paths 1.10
named:
  a: &a {write: *paths, ttl: 7d}
  b: {<<: *a, users: no}
`
	a := rule{Scope: grant.Scope{Write: []string{"1.10"}, TTL: grant.Duration(7 * 24 * time.Hour)}}
	want := policy{
		Rules: []rule{{[]string{"1000"}, grant.Scope{Read: []string{"1.10"}}}},
		Named: map[string]rule{"a": a, "b": {[]string{"no"}, a.Scope}},
	}
	if got, err := conf.Decode[policy]("f", []byte(text)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeRefusesWithTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"rules:\n- read: a\n  denny: b":         `f: line 3: unknown key "denny": the keys here are budget, capture, cpus,`,
		"rules:\r\n- deny: a\r\n  deny: b":      `f: line 3: the key "deny" was already given on line 2`,
		"rules:\n- deny:\n  - a\n  - #b#":       "f: line 4: deny has an empty item",
		"rules:\n- deny: !secret":               "f: line 2: deny: put a value that starts with ! in quotes",
		"rules:\n- deny: *.pem":                 "put a value that starts with * in quotes",
		"rules:\n- deny: {a,b}":                 "f: line 2: each item of deny must be a single value",
		"rules:\n- ttl: 3600":                   `f: line 2: ttl: "3600" is not a length of time`,
		"rules:\n- ttl: -1h":                    `f: line 2: ttl: "-1h" is not a length of time`,
		"rules:\n- memory: 1,5G":                `f: line 2: memory: "1,5G" is not a size`,
		"rules:\n- memory: -1":                  `f: line 2: memory: "-1" is not a size`,
		"rules:\n- mode: readonly":              `f: line 2: mode: "readonly" is not a mode`,
		"rules:\n- mode:\n  read: a":            "f: line 2: mode has no value",
		"rules:\n- pids: 1.5":                   `f: line 2: pids: "1.5" is not a whole number`,
		"rules:\n- pids: 0x10":                  `f: line 2: pids: "0x10" is not a whole number`,
		"rules:\n- cpus: 500m":                  `f: line 2: cpus: "500m" counts in thousandths: write 0.5`,
		"rules:\n- cpus: .inf":                  `f: line 2: cpus: ".inf" is not a number`,
		"rules:\n- deny:\n    .env\n    keys":   `f: line 3: deny: these lines would be joined into one value: start each with "- "`,
		"rules:\n- users: |\n    ann\n    bob":  `f: line 2: users: these lines would be joined`,
		"rules:\n- may_ask: maybe":              "f: line 2: may_ask must be true or false",
		"rules: x":                              "f: line 1: each item of rules must hold lines of the form key: value",
		"named:\n  a: {<<: {raed: x}}":          `f: line 2: unknown key "raed"`,
		"rules: []\n---\nrules: []":             "f: line 2: a second document",
		strings.Repeat("#", conf.MaxFileSize+1): "f: the file is larger than the limit of 4.0 MiB",
	} {
		if _, err := conf.Decode[policy]("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q: got %v, want %s", text, err, want)
		}
	}
}

func TestAliasesCannotLoopOrExplode(t *testing.T) {
	type tree struct {
		Kids []tree `yaml:"kids"`
	}
	bomb := "kids:\n- &a0 {}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("- &a%d {kids: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for _, text := range []string{bomb, "&a {kids: *a}", "kids: &a {kids: *a}"} {
		if _, err := conf.Decode[tree]("f", []byte(text)); err == nil {
			t.Errorf("%.30q was accepted", text)
		}
	}
}

func TestLoadNode(t *testing.T) {
	file := filepath.Join(t.TempDir(), "node.yaml")
	if _, err := conf.LoadNode(file); !os.IsNotExist(err) {
		t.Errorf("a named file that is absent: %v", err)
	}
	if err := os.WriteFile(file, []byte("grantd: /from/file\nca_file: ca.pem\ncache_size: 1Gi\npublish_deadline: 1d\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("GRANTFS_NODE_CONFIG", file)
	for env, address := range map[string]string{"": "/from/file", "https://env": "https://env"} {
		t.Setenv("GRANTD_ADDR", env)
		want := conf.Node{Grantd: address, CAFile: filepath.Join(filepath.Dir(file), "ca.pem"),
			Serve: "/run/grantfs/serve.sock", StateDir: "/var/lib/grantfs", CacheSize: 1 << 30, FilesInMemory: 100_000, PublishDeadline: 24 * time.Hour,
			PublishEvery: 30 * time.Second, RefreshEvery: 30 * time.Second, FreezeAfter: 30 * time.Second}
		if got, err := conf.LoadNode(""); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}
