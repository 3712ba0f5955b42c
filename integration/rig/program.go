package rig

import (
	"fmt"
	"os"
	"runtime"
	"slices"
)

// T is the part of testing.TB that the rig uses.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Do runs f as the testing package runs a test, for programs that use a rig. It reports whether f passed.
func Do(f func(T)) bool {
	p := new(program)
	run := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	run(func() { f(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		run(cleanup)
	}
	return !p.failed
}

type program struct {
	failed   bool
	cleanups []func()
}

func (*program) Helper() {}

func (*program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.failed = true
	p.Logf(format, args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Failed() bool { return p.failed }

func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }
