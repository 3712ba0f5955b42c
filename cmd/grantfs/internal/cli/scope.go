package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

var errEmptyFlag = errors.New("it cannot be empty or zero")

// scopeOptions is the SCOPE flags of a command.
type scopeOptions struct {
	flags   *pflag.FlagSet
	typed   grant.Scope
	capture string
	file    string
}

// scopeFlags gives cmd the flags that say what a new grant allows.
func scopeFlags(cmd *cobra.Command) *scopeOptions {
	o := &scopeOptions{flags: pflag.NewFlagSet("scope", pflag.ContinueOnError)}
	f, s := o.flags, &o.typed
	f.StringArrayVar(&s.Read, "read", nil, "allow reading what matches `GLOB` (repeatable)")
	f.StringArrayVar(&s.Deny, "deny", nil, "hide what matches `GLOB`, whatever else allows it (repeatable)")
	f.StringArrayVar(&s.Write, "write", nil, "allow reading and writing under `PREFIX`; / is everything (repeatable)")
	f.StringArrayVar(&s.Protect, "protect", nil, "refuse changes to what matches `GLOB` (repeatable)")
	f.StringArrayVar(&s.Scratch, "scratch", nil, "never publish what matches `GLOB` (repeatable)")
	f.StringVar(&s.Outputs, "outputs", "", "make `PREFIX` the output area, a drop box (default outputs)")
	f.Func("mode", "`MODE` is read-only, review (hold all changes) or direct (the default)", textFlag(&s.Mode))
	f.Func("ttl", "last for this `TIME`, such as 30m or 2h (default 1h)", textFlag(&s.TTL))
	f.Func("memory", "limit memory to `SIZE`, such as 512Mi (default 4Gi)", textFlag(&s.Memory))
	f.Func("cpus", "limit CPU time to `N` cores (default 2)", numberFlag(&s.CPUs))
	f.Func("pids", "limit processes to `N` (default 4096)", numberFlag(&s.Pids))
	f.Func("disk", "limit staged changes, and a sandbox's own files, to `SIZE` (default 20Gi)", textFlag(&s.Disk))
	f.Func("isolation", "run sandboxes on the kernel `NAME`, which is gvisor, and not on the node's", textFlag(&s.Isolation))
	f.StringVar(&o.capture, "capture", "", "turn `on|off` the capture of changes outside the workspace (default on)")
	f.BoolVar(&s.MayAsk, "may-ask", false, "let the agent ask for more scope")
	f.StringArrayVar(&s.Egress, "egress", nil, "allow connections to `HOST[:PORT]`, such as *.example.com, where no port means 80 and 443; or only requests such as 'GET https://example.com/v1/**' (repeatable)")
	f.Func("network", "`open|none`: open keeps the client's network (default none)", func(text string) error {
		return s.Network.UnmarshalText([]byte(text))
	})
	f.StringArrayVar(&s.Secrets, "secret", nil, "give the secret called `NAME`, or only requests with it such as 'NAME GET /issues/**' (repeatable)")
	f.StringArrayVar(&s.Models, "model", nil, "allow calls to the model `NAME`, which may end in * (repeatable)")
	f.Func("budget", "spend at most `USD` on models, descendants included (default 5)", textFlag(&s.Budget))
	f.Func("rate", "make at most `N` model calls a minute (default 600)", numberFlag(&s.Rate))
	f.Func("source", "give `REPO:ACCESS` to source: read, write, or create to start REPO and then use it (repeatable)", func(text string) error {
		s.Sources = append(s.Sources, grant.Source{})
		return textFlag(&s.Sources[len(s.Sources)-1])(text)
	})
	f.StringVar(&o.file, "file", "", "read the scope from `FILE`, YAML or JSON; flags add to its lists and override the rest")
	cmd.Flags().AddFlagSet(f)
	return o
}

// textFlag returns the parser of a flag whose value reads itself from text. It refuses the zero value, which in a
// scope would mean the default.
func textFlag[T comparable, P interface {
	*T
	UnmarshalText([]byte) error
}](value P) func(string) error {
	return func(text string) error {
		if err := value.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		if *value == *new(T) {
			return errEmptyFlag
		}
		return nil
	}
}

// numberFlag is textFlag for a number, which is written as it is in a file.
func numberFlag[T int64 | float64](value *T) func(string) error {
	return func(text string) (err error) {
		if *value, err = conf.ParseNumber[T](text); err == nil && *value == 0 {
			return errEmptyFlag
		}
		return err
	}
}

// given reports whether any SCOPE flag was typed.
func (o *scopeOptions) given() (given bool) {
	o.flags.VisitAll(func(f *pflag.Flag) { given = given || f.Changed })
	return given
}

// scope returns the scope in --file, with the other flags laid over it.
func (o *scopeOptions) scope() (grant.Scope, error) {
	for _, name := range []string{"outputs", "capture", "file"} {
		if f := o.flags.Lookup(name); f.Changed && f.Value.String() == f.DefValue {
			return grant.Scope{}, misuse("--%s cannot be empty or zero", name)
		}
	}
	typed := o.typed
	if o.capture != "" {
		if !slices.Contains([]string{"on", "off"}, o.capture) {
			return grant.Scope{}, misuse("--capture takes on or off, not %q", o.capture)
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
		// Most likely a failed export, and with it went the deny patterns that the flags count on.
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
