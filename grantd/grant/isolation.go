package grant

import "fmt"

// Isolation says which kernel a grant's sandboxes must run on. With the empty Isolation they share the node's.
type Isolation string

// GVisor gives each sandbox a kernel of its own.
const GVisor Isolation = "gvisor"

// UnmarshalText implements encoding.TextUnmarshaler, and refuses an isolation that this version could not enforce.
func (i *Isolation) UnmarshalText(text []byte) error {
	*i = Isolation(text)
	return i.check()
}

func (i Isolation) check() error {
	if i != "" && i != GVisor {
		return fmt.Errorf("%.40q is not an isolation: choose gvisor, or leave it out to share the node's kernel", string(i))
	}
	return nil
}

// String returns the isolation as messages show it.
func (i Isolation) String() string {
	if i == "" {
		return "none"
	}
	return string(i)
}

// weaker reports whether i lacks the isolation that bound requires.
func (i Isolation) weaker(bound Isolation) bool { return bound != "" && i != bound }
