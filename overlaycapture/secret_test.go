package overlaycapture

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSecretAgreesWithContains(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letters := rapid.SampledFrom([]byte{0, 'a', 0xff})
		value, data := rapid.SliceOfN(letters, 1, 6).Draw(t, "value"), rapid.SliceOfN(letters, 0, 200).Draw(t, "data")
		if secret := NewSecret("s", value); secret.In(data) != bytes.Contains(data, value) {
			t.Fatal("they differ")
		}
	})
}

func TestSecretsAreNeverStored(t *testing.T) {
	const value = "tok-0123456789"
	s := newSandbox(t)
	s.run(fmt.Sprintf(`v=%s; mkdir -p tmp/$v usr/lib; touch tmp/$v/child
		echo "key=$v" | tee tmp/plain tmp/denied.pem usr/lib/packed; ln usr/lib/packed usr/lib/twin; ln -s /$v tmp/link
		(head -c %d /dev/zero; printf $v) > tmp/straddling; echo ${v%%9} | tee tmp/near usr/lib/near`, value, searchChunk-3))
	filter := testFilter
	filter.Secrets = []Secret{NewSecret("other", []byte("another, longer value")), NewSecret("token", []byte(value+"\n"))}
	r := s.capture(filter)
	s.want(r, "added dir manifest tmp", "added file skipped tmp/denied.pem", "added symlink skipped tmp/link", "added file fs tmp/near",
		"added file skipped tmp/plain", "added file skipped tmp/straddling", "added dir skipped "+withheld, "added file skipped "+withheld,
		"added dir manifest usr", "added dir layer usr/lib", "added file layer usr/lib/near", "added file skipped usr/lib/packed",
		"added file skipped usr/lib/twin")
	noted, err := json.Marshal(filter.Secrets)
	s.must(err)
	if all := fmt.Sprint(r.content) + string(s.unpacked(r)) + string(noted); strings.Contains(all, value) {
		t.Error("the value was stored")
	}
}

func TestUsage(t *testing.T) {
	s := newSandbox(t, "head -c 4M /dev/zero > image")
	s.run("mkdir -p a/b; head -c 1M /dev/zero > a/b/file; ln a/b/file twin; truncate -s 1G sparse; ln -s /usr link; mkfifo pipe")
	if got, err := Usage(s.Upper); err != nil || got < 1<<20 || got > 1<<20+64<<10 {
		t.Errorf("got %d, %v, want a little over 1 MiB", got, err)
	}
}

func BenchmarkSecretIn(b *testing.B) {
	secret, data := NewSecret("s", []byte("tok-0123456789")), bytes.Repeat([]byte("tok-012345678 "), 1<<16)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		secret.In(data)
	}
}
