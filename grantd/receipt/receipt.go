package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Version is the format of the receipts that this package writes and reads.
const Version = 1

// SignatureType is the typ header of a receipt's signature, which keeps it from passing as a grant.
const SignatureType = "grantfs-receipt+jws"

// Receipt is the signed account of a run. One of any length is better handled as a Stream.
type Receipt struct {
	Header
	// Grants is the chain from the root grant down to the run's own.
	Grants []Grant `json:"grants"`
	Events []Entry `json:"events"`
	// Signature is a compact JWS of the last event's hash, which covers all that comes before it.
	Signature string `json:"signature"`
}

// Header is what a receipt says of the run as a whole.
type Header struct {
	Version int `json:"version"`
	// Edition counts the run's receipts from 1. A run gets another when more becomes known after its end.
	Edition int       `json:"edition"`
	Sealed  time.Time `json:"sealed"`
	Run     Run       `json:"run"`
	// Revoked is set if the run's grant, or an ancestor, had been revoked by the time of sealing.
	Revoked *Revocation `json:"revoked,omitempty"`
	// Later names the runs that are children of this one, or follow it.
	Later []Link `json:"later_runs,omitempty"`
}

// Revocation says who revoked which grant.
type Revocation struct {
	// Grant is the id that was named: the grant's own, or an ancestor's.
	Grant string    `json:"grant"`
	By    string    `json:"by"`
	Time  time.Time `json:"time"`
}

// Grant is one grant of a chain. It has claims and no token, so that a receipt gives its reader no authority.
type Grant struct {
	ID string `json:"id"`
	// SHA256 is the digest of Revisions. The signature covers only this, so that they can be withheld from a reader.
	SHA256 string `json:"sha256"`
	// Revisions has the grant as it was made, and then after each widening or extension.
	Revisions []Revision `json:"revisions,omitempty"`
}

// Revision is a grant as it stood from some moment.
type Revision struct {
	Since time.Time `json:"since"`
	// Token is the TokenDigest of the token that carried the claims.
	Token  string       `json:"token_sha256"`
	By     string       `json:"by,omitempty"`
	Reason string       `json:"reason,omitempty"`
	Claims grant.Claims `json:"claims"`
}

// Entry is an event in its place in the chain.
type Entry struct {
	// N numbers the entries from 1.
	N int `json:"n"`
	Event
	// Hash is the SHA-256 of the hash before it, followed by this entry's JSON without its hash.
	Hash string `json:"hash,omitempty"`
}

// seal is the payload of a receipt's signature.
type seal struct {
	Version int    `json:"version"`
	Run     string `json:"run"`
	Events  int    `json:"events"`
	Head    string `json:"head"`
}

// startChain returns the seal of a log with no events. Its hash is that of the header, and then of each grant's id and
// digest.
func (s *Stream) startChain() (seal, error) {
	head, err := digest("", s.Header)
	for _, g := range s.Grants {
		if err == nil {
			head, err = digest(head, Grant{ID: g.ID, SHA256: g.SHA256})
		}
	}
	return seal{Version: Version, Run: s.Run.ID, Head: head}, err
}

// extend makes s the seal of a log with one more event.
func (s *seal) extend(e Entry) (err error) {
	e.Hash = ""
	s.Events++
	s.Head, err = digest(s.Head, &e)
	return err
}

func digest[T any](previous string, value T) (string, error) {
	text, err := json.Marshal(value)
	sum := sha256.Sum256(append([]byte(previous), text...))
	return hex.EncodeToString(sum[:]), err
}
