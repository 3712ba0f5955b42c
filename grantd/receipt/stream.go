package receipt

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Stream is a Receipt whose events are not in memory.
type Stream struct {
	Header
	Grants []Grant
	// Events passes the events to each, in order, until that fails. It may be called again.
	Events    func(each func(Entry) error) error
	Signature string
}

// Stream returns the receipt as a Stream.
func (r *Receipt) Stream() *Stream {
	return &Stream{Header: r.Header, Grants: r.Grants, Signature: r.Signature, Events: func(each func(Entry) error) error {
		for _, e := range r.Events {
			if err := each(e); err != nil {
				return err
			}
		}
		return nil
	}}
}

// Load reads all the events into memory.
func (s *Stream) Load() (*Receipt, error) {
	r := &Receipt{Header: s.Header, Grants: s.Grants, Events: []Entry{}, Signature: s.Signature}
	err := s.Events(func(e Entry) error {
		r.Events = append(r.Events, e)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Write writes the receipt as compact JSON.
func (s *Stream) Write(w io.Writer) error {
	return s.write(w, func(*Entry) error { return nil }, func() (string, error) { return s.Signature, nil })
}

// Seal is Write for a draft: it numbers and chains the events as it goes, and signs the last hash.
func (s *Stream) Seal(w io.Writer, signer *grant.Signer) (err error) {
	s.Version = Version
	for i := range s.Grants {
		s.Grants[i].SHA256, err = digest("", s.Grants[i].Revisions)
		if err != nil {
			return err
		}
	}
	end, err := s.startChain()
	if err != nil {
		return err
	}
	link := func(e *Entry) error {
		e.N = end.Events + 1
		err := end.extend(*e)
		e.Hash = end.Head
		return err
	}
	return s.write(w, link, func() (string, error) {
		payload, err := json.Marshal(end)
		if err != nil {
			return "", err
		}
		return signer.SignAs(SignatureType, payload)
	})
}

// write writes the bytes that json.Marshal gives for a Receipt. It passes each event through complete first.
func (s *Stream) write(w io.Writer, complete func(*Entry) error, sign func() (string, error)) error {
	start, err := json.Marshal(struct {
		Header
		Grants []Grant `json:"grants"`
	}{s.Header, s.Grants})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // it keeps the first failure, for every later write and for Flush
	fmt.Fprintf(out, `%s,"events":[`, start[:len(start)-1])
	separator := ""
	err = s.Events(func(e Entry) error {
		if err := complete(&e); err != nil {
			return err
		}
		text, err := json.Marshal(&e)
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", separator, text)
		}
		separator = ","
		return err
	})
	if err != nil {
		return err
	}
	signature, err := sign()
	if err != nil {
		return err
	}
	text, err := json.Marshal(signature)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `],"signature":%s}`, text)
	return out.Flush()
}
