package ui

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ErrEmptyFlag is the error of a flag whose empty or zero value would otherwise mean its default.
var ErrEmptyFlag = errors.New("it cannot be empty or zero")

// TextFlag returns the parser of a flag whose value reads itself from text. It refuses the zero value, which in a
// Scope would mean the default.
func TextFlag[T comparable, P interface {
	*T
	UnmarshalText([]byte) error
}](value P) func(string) error {
	return func(text string) error {
		if err := value.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		if *value == *new(T) {
			return ErrEmptyFlag
		}
		return nil
	}
}

// SharedAs is the key of a flag's annotation that names its group. docs/cli.md lists each group once.
const SharedAs = "shared-as"

// AddShared gives cmd a group of flags that several commands have.
func AddShared(cmd *cobra.Command, group *pflag.FlagSet) {
	group.VisitAll(func(f *pflag.Flag) { f.Annotations = map[string][]string{SharedAs: {group.Name()}} })
	cmd.Flags().AddFlagSet(group)
}

// Args returns a check that reports the first argument that is missing, empty or unexpected. Names are as in a
// synopsis: "DIR" is required, "[PREFIX]" is optional, and a last "[PATH...]" or "PATH..." repeats.
func Args(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		repeats := len(names) > 0 && strings.Contains(names[len(names)-1], "...")
		switch {
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		case len(args) > len(names) && !repeats:
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		// An unset shell variable must not come to mean a default.
		if i := slices.Index(args, ""); i >= 0 && i < len(names) && !strings.Contains(names[i], "...") {
			return fmt.Errorf("%s is empty", strings.Trim(names[i], "[]"))
		}
		return nil
	}
}

// JSONFlag gives cmd the flag --json.
func JSONFlag(cmd *cobra.Command) *bool {
	flags := pflag.NewFlagSet("--json", pflag.ContinueOnError)
	asJSON := flags.Bool("json", false, "print JSON")
	AddShared(cmd, flags)
	return asJSON
}
