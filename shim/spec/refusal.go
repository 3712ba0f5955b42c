package spec

import (
	"errors"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

// containerd carries only an error's text from a shim to a client, and clients print it on one line after prefixes of
// their own. These mark the fields of an api.Error in that line.
const (
	messageMark = "grantfs: "
	hintMark    = "; hint: "
)

// EncodeRefusal returns err in the form that passes through containerd.
func EncodeRefusal(err error) error {
	e := api.Flatten(err)
	if e.Hint == "" {
		return errors.New(messageMark + e.Message)
	}
	return errors.New(messageMark + e.Message + hintMark + e.Hint)
}

// DecodeRefusal finds what EncodeRefusal made in the text of an error from containerd.
func DecodeRefusal(text string) (*api.Error, bool) {
	_, refusal, ok := strings.Cut(text, messageMark)
	message, hint, _ := strings.Cut(refusal, hintMark)
	return &api.Error{Message: message, Hint: hint}, ok
}
