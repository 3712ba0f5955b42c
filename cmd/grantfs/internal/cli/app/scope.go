package app

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ScopeFlags are the flags that say what a new grant allows.
type ScopeFlags struct {
	flags   *pflag.FlagSet
	typed   grant.Scope
	capture string
	file    string
}

// AddScopeFlags gives cmd the flags that say what a new grant allows.
func AddScopeFlags(cmd *cobra.Command) *ScopeFlags {
	o := &ScopeFlags{flags: pflag.NewFlagSet("SCOPE", pflag.ContinueOnError)}
	f, s := o.flags, &o.typed
	f.StringArrayVar(&s.Read, "read", nil, "allow reading what matches `GLOB` (repeatable)")
	f.StringArrayVar(&s.Deny, "deny", nil, "hide what matches `GLOB`, whatever else allows it (repeatable)")
	f.StringArrayVar(&s.Write, "write", nil, "allow reading and writing under `PREFIX`; / is everything (repeatable)")
	f.StringArrayVar(&s.Protect, "protect", nil, "refuse changes to what matches `GLOB` (repeatable)")
	f.StringArrayVar(&s.Scratch, "scratch", nil, "never publish what matches `GLOB` (repeatable)")
	f.StringVar(&s.Outputs, "outputs", "", "write to `PREFIX` without seeing other runs' files (default outputs)")
	f.Func("mode", "`MODE` is read-only, review (hold all changes) or direct (the default)", ui.TextFlag(&s.Mode))
	f.Func("fork", "work in the fork `NAME`, which is made if it is new", forkFlag(&s.Fork))
	f.Func("ttl", "last for this `TIME`, such as 30m or 2h (default 1h)", ui.TextFlag(&s.TTL))
	f.Func("memory", "limit memory to `SIZE`, such as 512Mi (default 4Gi)", ui.TextFlag(&s.Memory))
	f.Func("cpus", "limit CPU time to `N` cores (default 2)", numberFlag(&s.CPUs))
	f.Func("pids", "limit processes to `N` (default 4096)", numberFlag(&s.Pids))
	f.Func("disk", "limit staged changes, and a sandbox's own files, to `SIZE` (default 20Gi)", ui.TextFlag(&s.Disk))
	f.Func("isolation", "run sandboxes under `NAME`, which must be gvisor", ui.TextFlag(&s.Isolation))
	f.StringVar(&o.capture, "capture", "", "turn `on|off` the capture of changes outside the workspace (default on)")
	f.BoolVar(&s.MayAsk, "may-ask", false, "let the agent ask for more scope")
	f.StringArrayVar(&s.Egress, "egress", nil, "allow `HOST[:PORT]`, such as *.example.com (default ports 80 and 443), or only requests such as 'GET https://example.com/v1/**' (repeatable)")
	f.Func("network", "`open|none`: open keeps the client's network (default none)", func(text string) error {
		return s.Network.UnmarshalText([]byte(text))
	})
	f.StringArrayVar(&s.Secrets, "secret", nil, "give the secret called `NAME`, or only requests with it such as 'NAME GET /issues/**' (repeatable)")
	f.StringArrayVar(&s.Models, "model", nil, "allow calls to the model `NAME`, which may end in * (repeatable)")
	f.Func("budget", "spend at most `USD` on models, descendants included (default 5)", ui.TextFlag(&s.Budget))
	f.Func("rate", "make at most `N` model calls a minute (default 600)", numberFlag(&s.Rate))
	f.Func("source", "allow `REPO:ACCESS`, where ACCESS is read, write or create (repeatable)", func(text string) error {
		s.Sources = append(s.Sources, grant.Source{})
		return ui.TextFlag(&s.Sources[len(s.Sources)-1])(text)
	})
	f.StringArrayVar(&s.Expose, "expose", nil, "let the sandbox's owner reach `PORT` on its loopback; run takes [[ADDRESS:]HOSTPORT:]PORT, and listens there (repeatable)")
	f.StringArrayVar(&s.Images, "image", nil, "allow sandboxes of the image `NAME`, which may end in * (repeatable)")
	f.StringVar(&o.file, "file", "", "read the scope from `FILE`, YAML or JSON; flags add to its lists and override the rest")
	ui.AddShared(cmd, f)
	return o
}

// numberFlag is ui.TextFlag for a number, which is written as it is in a file.
func numberFlag[T int64 | float64](value *T) func(string) error {
	return func(text string) (err error) {
		*value, err = conf.ParseNumber[T](text)
		if err == nil && *value == 0 {
			return ui.ErrEmptyFlag
		}
		return err
	}
}

// Given reports whether any SCOPE flag was typed.
func (o *ScopeFlags) Given() (given bool) {
	o.flags.VisitAll(func(f *pflag.Flag) { given = given || f.Changed })
	return given
}

// TakeExpose returns the values of --expose, which from then on count as not typed.
func (o *ScopeFlags) TakeExpose() (typed []string) {
	typed, o.typed.Expose = o.typed.Expose, nil
	o.flags.Lookup("expose").Changed = false
	return typed
}

// Scope returns the scope in --file, with the other flags laid over it.
func (o *ScopeFlags) Scope() (grant.Scope, error) {
	for _, name := range []string{"outputs", "capture", "file"} {
		if f := o.flags.Lookup(name); f.Changed && f.Value.String() == f.DefValue {
			return grant.Scope{}, ui.Misuse("--%s cannot be empty or zero", name)
		}
	}
	typed := o.typed
	if o.capture != "" {
		if !slices.Contains([]string{"on", "off"}, o.capture) {
			return grant.Scope{}, ui.Misuse("--capture takes on or off, not %q", o.capture)
		}
		typed.Capture = new(o.capture == "on")
	}
	if o.file == "" {
		return typed, nil
	}
	file, err := conf.Load[grant.Scope](o.file)
	if err != nil {
		return grant.Scope{}, fmt.Errorf("cannot read the scope: %w", err)
	}
	if file.IsZero() {
		// An empty file most likely comes from a script that failed, and would drop deny patterns without a word.
		return grant.Scope{}, fmt.Errorf("%s sets nothing: put the scope in it, or leave out --file", o.file)
	}
	if o.flags.Changed("may-ask") {
		file.MayAsk = typed.MayAsk
	}
	if o.flags.Changed("network") {
		file.Network = typed.Network
	}
	return typed.Over(file), nil
}

// forkFlag refuses an empty name too, so that an unset shell variable does not come to mean the workspace itself.
func forkFlag(fork *string) func(string) error {
	return func(name string) error {
		*fork = name
		return grant.CheckForkName(name)
	}
}
