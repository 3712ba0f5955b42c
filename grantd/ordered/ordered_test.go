package ordered

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

const alphabet = "abcdefghijklmnopqrstuvwxyz"

// copyAlphabet copies in parts of four letters, three at a time. On the test's clock, later parts arrive sooner.
// fail is asked at each step of each part.
func copyAlphabet(ctx context.Context, fail func(step string, offset int64) error) (written string, err error) {
	start := func(_ context.Context, offset, size int64) (Fetch, error) {
		return func(deliver func([]byte) error) error {
			time.Sleep(time.Minute - time.Duration(offset)*time.Second)
			if err := fail("fetch", offset); err != nil {
				return err
			}
			return deliver([]byte(alphabet[offset : offset+size]))
		}, fail("start", offset)
	}
	err = Copy(ctx, int64(len(alphabet)), 4, 3, start, func(data []byte) error {
		err := fail("write", int64(len(written)))
		if err == nil {
			written += string(data)
		}
		return err
	})
	return written, err
}

func TestPartsAreFetchedTogetherAndWrittenInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		got, err := copyAlphabet(t.Context(), func(string, int64) error { return nil })
		if got != alphabet || err != nil {
			t.Errorf("wrote %q: %v", got, err)
		}
		// Each round of three lasts as long as its first part.
		if took, want := time.Since(began), (60+48+36)*time.Second; took != want {
			t.Errorf("took %v, want %v", took, want)
		}
	})
}

func TestNothingIsWrittenAfterAFailure(t *testing.T) {
	broken := errors.New("broken")
	for _, failing := range []string{"start", "fetch", "write"} {
		synctest.Test(t, func(t *testing.T) {
			got, err := copyAlphabet(t.Context(), func(step string, offset int64) error {
				if step == failing && offset == 12 {
					return broken
				}
				return nil
			})
			if got != alphabet[:12] || !errors.Is(err, broken) {
				t.Errorf("after a failed %s, wrote %q: %v", failing, got, err)
			}
		})
	}
}

func TestACanceledCopyFails(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	got, err := copyAlphabet(ctx, func(string, int64) error { return nil })
	if got != "" || !errors.Is(err, context.Canceled) {
		t.Errorf("wrote %q: %v", got, err)
	}
}
