package overlaycapture

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
)

const (
	// hintShift leaves 24 bits of a rolling hash: few enough to say next to nothing of a value, and enough that the
	// digest is seldom needed.
	hintShift   = 40
	searchChunk = 256 << 10
	// withheld stands for a path that would reveal a secret.
	withheld = "(name withheld)"
)

// Secret recognises a value without holding it, so that it can wait on disk for a recovery.
type Secret struct {
	Name string `json:"name"`
	Size int    `json:"size"`
	// Base is the base of the rolling hash, and also the digest's salt. Hint is the top bits of the value's rolling hash.
	Base   uint64 `json:"base"`
	Hint   uint64 `json:"hint"`
	Digest []byte `json:"digest"`
}

// NewSecret returns what recognises value. Space around it does not count, because shells drop that.
func NewSecret(name string, value []byte) Secret {
	if trimmed := bytes.TrimSpace(value); len(trimmed) > 0 {
		value = trimmed
	}
	s := Secret{Name: name, Size: len(value), Base: rand.Uint64()&^7 | 5} // a base of 5 modulo 8 has the longest period
	hash, _ := s.roll(value)
	s.Hint, s.Digest = hash>>hintShift, s.digest(value)
	return s
}

// roll returns the rolling hash of window, and the weight that its first byte has when it leaves.
func (s *Secret) roll(window []byte) (hash, weight uint64) {
	weight = 1
	for _, b := range window {
		hash, weight = (hash+uint64(b))*s.Base, weight*s.Base
	}
	return hash, weight
}

func (s *Secret) digest(value []byte) []byte {
	h := sha256.New()
	h.Write(binary.BigEndian.AppendUint64(nil, s.Base))
	h.Write(value)
	return h.Sum(nil)
}

// In reports whether data holds the value.
func (s *Secret) In(data []byte) bool { return s.Index(data) >= 0 }

// Index returns where the value first is in data, or -1. It takes a time in proportion to data, however long the value is.
func (s *Secret) Index(data []byte) int {
	size, base, hint := s.Size, s.Base, s.Hint
	if size == 0 || len(data) < size {
		return -1
	}
	hash, weight := s.roll(data[:size])
	for i := 0; ; i++ {
		if hash>>hintShift == hint && bytes.Equal(s.digest(data[i:i+size]), s.Digest) {
			return i
		}
		if i+size == len(data) {
			return -1
		}
		hash = (hash + (uint64(data[i+size]) - weight*uint64(data[i]))) * base
	}
}

// secretFinder looks for secrets in changes.
type secretFinder struct {
	upper   *os.File
	secrets []Secret
	// overlap is how much of one read the next must see again.
	overlap int
	buf     []byte
	// known holds the findings for files with several names.
	known map[uint64]string
}

func newSecretFinder(upper *os.File, secrets []Secret) *secretFinder {
	s := &secretFinder{upper: upper, secrets: secrets, known: map[uint64]string{}}
	for _, secret := range secrets {
		s.overlap = max(s.overlap, secret.Size-1)
	}
	return s
}

// find returns the name of a secret that data holds, or "".
func (s *secretFinder) find(data []byte) string {
	for i := range s.secrets {
		if s.secrets[i].In(data) {
			return s.secrets[i].Name
		}
	}
	return ""
}

// checkName skips a change whose path or target holds a secret, and keeps both out of the manifest.
func (s *secretFinder) checkName(c *change) {
	if name := s.find([]byte(c.Path)); name != "" {
		c.skip("its path holds the value of the secret " + name)
		c.Path, c.Quoted = withheld, false
	} else if name := s.find([]byte(c.Target + "\x00" + c.Reason)); name != "" { // a reason can name a hard link
		c.skip("it links to a path that holds the value of the secret " + name)
	}
}

// checkContent skips a file that was to be stored and holds a secret.
func (s *secretFinder) checkContent(c *change) (err error) {
	if len(s.secrets) == 0 || c.Type != File || c.Change == Deleted || c.Place == Skipped {
		return nil
	}
	name, seen := s.known[c.inode]
	if !seen {
		name, err = s.search(c)
		if err != nil {
			return fmt.Errorf("cannot look for secrets in %q: %w", c.Path, err)
		}
		if c.inode != 0 {
			s.known[c.inode] = name
		}
	}
	if name != "" {
		c.skip("holds the value of the secret " + name)
	}
	return nil
}

func (s *secretFinder) search(c *change) (string, error) {
	f, err := openRegular(s.upper, c.Path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if s.buf == nil {
		s.buf = make([]byte, s.overlap+searchChunk)
	}
	for at := int64(0); at < c.Size; at += searchChunk {
		n, err := f.ReadAt(s.buf, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		if name := s.find(s.buf[:n]); name != "" {
			return name, nil
		}
	}
	return "", nil
}
