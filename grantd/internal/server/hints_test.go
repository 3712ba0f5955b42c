package server_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// readEarlier ends a run whose node reports that it opened paths, in the version v1 unless versions has another.
func (w *fixture) readEarlier(by *api.Client, paths []string, versions map[string]string) {
	run := must(w.start(by, w.mint(by, "", reading("**")), ""))(w.t)
	var events []receipt.Event
	for i, path := range paths {
		version, ok := versions[path]
		if !ok {
			version = "v1"
		}
		events = append(events, receipt.Event{Seq: int64(i + 1), Kind: receipt.Read, Path: path, Version: version})
	}
	check(w.t, run.Report(w.ctx, events))
	check(w.t, run.Finish(w.ctx, receipt.Exit{}))
}

func (w *fixture) hints(by *api.Client, scope grant.Scope, opened ...string) []string {
	run := must(w.start(by, w.mint(by, "", scope), ""))(w.t)
	return must(run.Hints(w.ctx, api.HintsRequest{Opened: opened}))(w.t).Paths
}

func numbered(format string, count int) (paths []string) {
	for i := range count {
		paths = append(paths, fmt.Sprintf(format, i))
	}
	return paths
}

func TestHintsComeFromTheRunThatReadMostAlike(t *testing.T) {
	w := newFixture(t)
	alice, all := w.Remote("alice"), numbered("src/%03d", 400)
	var program []string
	for i := range 10 {
		program = append(program, all[i*137%400])
	}
	w.readEarlier(alice, program, nil)
	w.readEarlier(alice, all, nil)
	for range 10 {
		w.readEarlier(alice, program[:2], nil)
	}
	wantList(t, "the program's hints", w.hints(alice, reading("**"), program[:2]...), program...)
	wantList(t, "a scan's hints", w.hints(alice, reading("**"), all[:3]...), all...)
	wantList(t, "the hints for a first file", w.hints(alice, reading("**"), all[1]), all...)
	wantList(t, "the hints for a file with which no run began", w.hints(alice, reading("**"), program[5]))
	wantList(t, "another program's hints", w.hints(alice, reading("**"), "docs/a", program[0]))
}

func TestHintsShowNothingHidden(t *testing.T) {
	w := newFixture(t)
	alice, shown := w.Remote("alice"), numbered("src/%d", 3)
	hidden := slices.Concat(numbered("secrets/%d", 40), []string{"src/held", "src/forked", "src/../secrets/a", "src/key.pem"})
	w.readEarlier(alice, slices.Concat(shown[:1], hidden, shown[1:]), map[string]string{"src/held": "held-1", "src/forked": "fork-f-1"})

	// The hidden files between the two must not show as distance either.
	wantList(t, "the hints", w.hints(alice, reading("src"), shown[:2]...), shown...)
	wantList(t, "the hints for a guess at a hidden name", w.hints(alice, reading("src"), "secrets/0", shown[0]))
	wantList(t, "another user's hints", w.hints(w.Remote("bob"), reading("**"), shown[1:]...))

	run := must(w.start(alice, w.mint(alice, "", reading("src")), ""))(t)
	wantError(t, errOf(run.Hints(w.ctx, api.HintsRequest{Opened: hidden})), api.CodeInvalid, "limit is 8")
}
