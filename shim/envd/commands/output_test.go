package commands

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/shim/envd"
)

func TestOutputThatWaitsIsJoined(t *testing.T) {
	o := newOutput()
	stdout := func(text string) { o.add(&envd.DataEvent{Stdout: []byte(text)}) }
	expect := func(c *cursor, want ...string) {
		t.Helper()
		var got []string
		for event, _, _ := o.take(c); event.Data != nil; event, _, _ = o.take(c) {
			got = append(got, fmt.Sprintf("%.4s/%s", event.Data.Stdout, event.Data.Stderr))
		}
		if !slices.Equal(got, want) {
			t.Errorf("the events are %q, want %q", got, want)
		}
	}
	acknowledged, stream := o.open(), o.open()
	stdout("a")
	stdout("b")
	o.add(&envd.DataEvent{Stderr: []byte("!")})
	stdout("c")
	expect(stream, "ab/", "/!", "c/")

	stdout("d") // c is still kept, but it has been sent
	late := o.open()
	stdout("e") // d has not been sent, but a stream has begun after it
	expect(late, "e/")
	expect(stream, "d/", "e/")
	expect(acknowledged, "ab/", "/!", "c/", "d/", "e/")

	half := string(slices.Repeat([]byte("f"), envd.PieceSize/2))
	stdout(half)
	stdout(half)
	for _, c := range []*cursor{acknowledged, stream, late} {
		expect(c, "ffff/", "ffff/")
	}
	if o.size() != 0 {
		t.Errorf("an empty queue costs %d", o.size())
	}
}
