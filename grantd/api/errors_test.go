package api

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestAHintSurvivesWrapping(t *testing.T) {
	err := fmt.Errorf("cannot start: %w", WithHint(fmt.Errorf("no key: %w", fs.ErrNotExist), "make one"))
	if want := "cannot start: no key: file does not exist\n  hint: make one"; err.Error() != want || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %q, want %q and its cause", err, want)
	}
	for err, want := range map[error]Error{
		err:                  {Message: "cannot start: no key: file does not exist", Hint: "make one"},
		errors.New("no key"): {Message: "no key"},
		WithHint(Errorf(CodeDenied, "no %s", "key"), "ask"): {Code: CodeDenied, Message: "no key", Hint: "ask"},
		// A name that looks like a hint is not one.
		errors.New("no file a\n  hint: b"): {Message: "no file a\n  hint: b"},
	} {
		if got := Flatten(err); *got != want {
			t.Errorf("Flatten(%q) = %#v, want %#v", err, *got, want)
		}
	}
}
