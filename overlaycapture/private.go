package overlaycapture

import (
	"bytes"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	privateReason = "it is private state, which is kept for resume and audits and not published"
	// maxPasswd bounds what is read of /etc/passwd.
	maxPasswd = 1 << 20
	// maxKeyFile is the size of the largest file that is searched for a private key.
	maxKeyFile = 64 << 10
)

// homes holds home directories by their paths from the root, which is itself the home of a user who has none.
type homes map[string]bool

func (o Overlay) homes(view stack) (homes, error) {
	named, err := passwdHomes(view, o.xattrs())
	if err != nil {
		return nil, err
	}
	found := homes{"": true}
	for _, home := range named {
		found[path.Clean("/" + home)[1:]] = true
	}
	for _, home := range []string{"/root", o.Home} {
		resolved, err := view.resolve(home, o.xattrs())
		if err != nil {
			return nil, err
		}
		found[resolved] = true
	}
	return found, nil
}

func passwdHomes(view stack, m xattrs) (homes []string, _ error) {
	etc, err := view.enter("etc", m)
	if err != nil {
		return nil, err
	}
	defer etc.close()
	n, err := etc.lookup("passwd")
	if n == nil || n.kind() != unix.S_IFREG {
		return nil, err
	}
	text, err := readStart(n, "passwd", maxPasswd)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) > 5 {
			homes = append(homes, fields[5])
		}
	}
	return homes, err
}

func readStart(n *node, name string, size int64) ([]byte, error) {
	f, err := openRegular(n.dir, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, size))
}

// privateTop returns the dot file or dot directory of a home directory at or below which c lies, or nil.
func (h homes) privateTop(c *change) (top *change) {
	for ; c != nil; c = c.parent {
		dir, name := path.Split(c.Path)
		dir = strings.TrimSuffix(dir, "/")
		if strings.HasPrefix(name, ".") && (h[dir] || path.Dir(dir) == "home") {
			top = c
		}
	}
	return top
}

// entries returns the manifest's entries. Of private state they name only each privateTop, and what was skipped.
func entries(changes []*change) []Entry {
	all, named := make([]Entry, 0, len(changes)), map[*change]bool{}
	for _, c := range changes {
		e := c.Entry
		if c.Place == Private {
			if named[c.top] {
				continue
			}
			named[c.top] = true
			e = Entry{Path: c.top.Path, Change: c.top.Change, Type: c.top.Type, Place: Private, Reason: privateReason}
		}
		if c.Place == Held || c.Place == Skipped {
			e.SHA256, e.Target = "", ""
		}
		all = append(all, e)
	}
	return all
}

var (
	// secretName matches the names of files of environment variables, and of private keys.
	secretName = regexp.MustCompile(`^(\.envrc|\.env\..*|.*\.(env|p12|pfx|ppk|jks|keystore)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?)$`)
	// examples are the endings with which such a file is meant to be shared.
	examples = []string{".example", ".sample", ".template", ".dist"}
	// keyStart matches a key's header only with the key after it, so not where a program mentions one.
	// In JSON the line break is escaped.
	keyStart = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\s|\\[rn])+([A-Za-z0-9+/]{32}|[A-Za-z-]+: )|AGE-SECRET-KEY-1[0-9A-Z]{58}`)
)

// namedLikeSecret reports whether the name of a file says that it holds credentials.
func namedLikeSecret(p string) bool {
	return secretName.MatchString(path.Base(p)) && !slices.Contains(examples, path.Ext(p))
}

// checkKey skips a file that was to become an output and has a private key in one of the usual text forms.
func (s source) checkKey(c *change) error {
	if c.Type != File || c.Place != InFiles || c.Size > maxKeyFile {
		return nil
	}
	text, err := readStart(&node{dir: s.upper}, c.Path, c.Size)
	if bytes.Contains(text, []byte("KEY")) && keyStart.Match(text) {
		c.skip("it holds a private key")
	}
	return err
}
