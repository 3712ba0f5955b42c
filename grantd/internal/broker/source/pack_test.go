package source

import (
	"bytes"
	"compress/zlib"
	"crypto"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// gitPack returns a pack that git made, with the flags, of commits that are deltas of one another, and their ids.
func gitPack(t testing.TB, flags string) (pack []byte, ids []string) {
	dir := t.TempDir()
	sh := func(script string) []byte {
		cmd := exec.Command("sh", "-ec", "export HOME=. GIT_CONFIG_NOSYSTEM=1 GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.test; "+script)
		cmd.Dir = dir
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", script, err)
		}
		return out
	}
	pack = sh(`git init -q; for i in 1 2 3 4 5 6; do seq ${i}00 > f; git add f; git commit -qm "$(seq $i 400)"; done
		git tag -m tag v1; echo v1 | git pack-objects -q --revs --stdout ` + flags)
	return pack, strings.Fields(string(sh("git rev-list HEAD | sort")))
}

func TestPassPack(t *testing.T) {
	pack, want := gitPack(t, "--delta-base-offset")
	padded := append(slices.Clone(pack), "more"...)
	for _, from := range []io.Reader{bytes.NewReader(padded), iotest.OneByteReader(bytes.NewReader(padded)), iotest.DataErrReader(bytes.NewReader(pack))} {
		var passed bytes.Buffer
		ids, checksum, err := passPack(&passed, from, crypto.SHA1)
		slices.Sort(ids)
		if err != nil || !slices.Equal(ids, want) {
			t.Fatalf("got %v, %v, want %v", ids, err, want)
		}
		if end := len(pack) - 20; !bytes.Equal(passed.Bytes(), pack[:end]) || !bytes.Equal(checksum, pack[end:]) {
			t.Errorf("passed %d of %d bytes, and kept %x", passed.Len(), len(pack), checksum)
		}
	}
	for n := range pack {
		if _, _, err := passPack(io.Discard, bytes.NewReader(pack[:n]), crypto.SHA1); err == nil {
			t.Fatalf("the first %d of %d bytes passed for a pack", n, len(pack))
		}
	}

	pack, _ = gitPack(t, "")
	if _, _, err := passPack(io.Discard, bytes.NewReader(pack), crypto.SHA1); err == nil || !strings.Contains(err.Error(), "could hide a commit") {
		t.Errorf("a pack with deltas by id: got %v", err)
	}
}

// packOf returns a pack of n equal entries.
func packOf(n int, kind byte, size uint64, data []byte) []byte {
	entry := bytes.NewBuffer(binary.AppendUvarint([]byte{0x80 | kind<<4 | byte(size&15)}, size>>4))
	zipper := zlib.NewWriter(entry)
	_, _ = zipper.Write(data)
	_ = zipper.Close()
	return slices.Concat(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(n)), bytes.Repeat(entry.Bytes(), n), make([]byte, 20))
}

func TestPackLimits(t *testing.T) {
	for name, c := range map[string]struct {
		pack []byte
		want error
	}{
		"the most commits":      {packOf(maxCommits, typeCommit, 1, []byte("x")), nil},
		"one more":              {packOf(maxCommits+1, typeCommit, 1, []byte("x")), errTooMany},
		"large commits":         {packOf(33, typeCommit, 1<<20, make([]byte, 1<<20)), errTooMany},
		"more than it declares": {packOf(1, typeCommit, 1, make([]byte, 1<<20)), errDamaged},
		"an unknown type":       {packOf(1, 5, 1, []byte("x")), errDamaged},
	} {
		if _, _, err := passPack(io.Discard, bytes.NewReader(c.pack), crypto.SHA1); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestPatch(t *testing.T) {
	const base = "0123456789"
	for delta, want := range map[string]error{
		"\x0a\x05\x91\x02\x03\x02ab":     nil,
		"\x0a\x05\x91\x08\x03\x02ab":     errDamaged, // past the base's end
		"\x0a\x04\x91\x02\x03\x02ab":     errDamaged, // longer than it says
		"\x0a\x06\x91\x02\x03\x02ab":     errDamaged,
		"\x09\x05\x91\x02\x03\x02ab":     errDamaged, // of another base
		"\x0a\x05\x91\x02\x03\x03ab":     errDamaged,
		"\x0a\x05\x91\x02":               errDamaged,
		"\x0a\x05\x00\x91\x02\x03\x02ab": errDamaged,
		"\x0a\xff\xff\xff\xff\x7f":       errTooMany,
	} {
		if got, err := patch([]byte(base), []byte(delta), 100); !errors.Is(err, want) || err == nil && string(got) != "234ab" {
			t.Errorf("%q: got %q, %v, want %v", delta, got, err, want)
		}
	}
}

func BenchmarkPassPack(b *testing.B) {
	// Like source code, this compresses to a third.
	text, random := make([]byte, 32<<10), rand.New(rand.NewPCG(1, 1))
	for i := range text {
		text[i] = 'a' + byte(random.IntN(5))
	}
	const typeBlob = 3
	pack := packOf(1000, typeBlob, uint64(len(text)), text)
	b.SetBytes(int64(len(pack)))
	for b.Loop() {
		if _, _, err := passPack(io.Discard, bytes.NewReader(pack), crypto.SHA1); err != nil {
			b.Fatal(err)
		}
	}
}
