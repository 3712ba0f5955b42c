package overlaycapture

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Filter says what may be published.
type Filter struct {
	// Hold returns why the content at a path, relative to the overlay's root, must not be published, or "".
	Hold func(path string) (reason string)
	// HoldClones, if set, is why the files of git repositories must not be published.
	HoldClones string
	// Output checks the name of an output. It returns why that output must be held, or an error if it cannot be stored.
	Output func(name string) (hold string, err error)
	// Private takes the layer of private state, and must read it to its end.
	Private func(content io.Reader) error
	// Secrets are values that no output may hold.
	Secrets []Secret
	// MaxBytes bounds the total size of the files that are stored.
	MaxBytes int64
}

// Output is a file or link to store.
type Output struct {
	// Name is FilesDir/PATH, LayerName or ManifestName.
	Name  string
	Perm  fs.FileMode
	Mtime time.Time
	// Content, which must be read to its end, is nil for a link. Only links that are held become outputs.
	Content io.Reader
	Target  string
	// Hold, if set, is why the output must not be published.
	Hold string
}

// ErrGone means that the upper directory does not exist.
var ErrGone = errors.New("the container's upper directory is gone")

// Capture passes the outputs for an overlay that is no longer in use to put, one at a time and the manifest last. If
// nothing changed there are none, and the manifest that it returns has no entries.
func Capture(o Overlay, f Filter, put func(Output) error) (*Manifest, error) {
	return capture(o, f, put, maxNames)
}

// scanned is an open overlay and its changes.
type scanned struct {
	upper *os.File
	// view is the merged view, which includes upper.
	view    stack
	changes []*change
	// incomplete, if set, is why changes lacks some.
	incomplete string
}

func (s *scanned) close() { s.view.close() }

func (o Overlay) scan(names int, compareBytes int64) (*scanned, error) {
	upper, err := os.OpenFile(o.Upper, unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s", ErrGone, o.Upper)
	} else if err != nil {
		return nil, err
	}
	lower, err := openStack(o.Lowers)
	found := &scanned{upper: upper, view: append(stack{upper}, lower...)}
	s := scanner{Overlay: o, names: names, nameBytes: maxNameBytes, compareBytes: compareBytes}
	if err == nil {
		err = s.findStubs(found.view, o.Mountpoints)
	}
	if err == nil {
		err = s.dir(level{upper: upper, lower: lower})
	}
	if errors.Is(err, errTooMany) {
		found.incomplete = fmt.Sprintf("a capture looks at no more than %d names, of %d MiB in all", names, maxNameBytes>>20)
	} else if err != nil {
		found.close()
		return nil, err
	}
	found.changes = s.changes
	return found, nil
}

func capture(o Overlay, f Filter, put func(Output) error, names int) (*Manifest, error) {
	s, err := o.scan(names, f.MaxBytes)
	if err != nil {
		return nil, err
	}
	defer s.close()
	m := &Manifest{Version: ManifestVersion, Incomplete: s.incomplete}
	if len(s.changes) == 0 {
		return m, nil
	}
	homes, err := o.homes(s.view)
	if err != nil {
		return nil, err
	}
	src := source{s.upper, o.xattrs(), o.UIDs}
	place(s.changes, f, homes)
	// The search for secrets comes after placing, so that the limits on what is stored also bound what is searched.
	secrets := newSecretFinder(s.upper, f.Secrets)
	for _, c := range s.changes {
		secrets.checkName(c)
		if err := cmp.Or(secrets.checkContent(c), src.checkKey(c)); err != nil {
			return nil, err
		}
	}
	w := writer{source: src, filter: f, put: put}
	return m, w.write(m, s.changes)
}

// source reads the files of an upper directory.
type source struct {
	upper  *os.File
	xattrs xattrs
	uids   IDMap
}

// read passes a file and its content to use, and notes the digest. It skips a file whose data is not in the upper
// directory, which would read as zeros.
func (s source) read(c *change, use func(f *os.File, content io.Reader) error) error {
	f, err := openRegular(s.upper, c.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	if s.xattrs.has(f, "metacopy") {
		c.skip("only its attributes were copied up, because the overlay had metacopy on")
		return nil
	}
	d := newDigester()
	if err := use(f, io.TeeReader(io.LimitReader(f, c.Size), d)); err != nil {
		return err
	}
	if d.size != c.Size {
		return fmt.Errorf("%q changed while it was being captured", c.Path)
	}
	c.SHA256 = d.sum()
	return nil
}

// writer produces the outputs.
type writer struct {
	source
	filter Filter
	put    func(Output) error
}

func (w writer) write(m *Manifest, changes []*change) (err error) {
	members := map[Place][]*change{}
	for _, c := range changes {
		switch c.Place {
		case InLayer, Private:
			members[c.Place] = append(members[c.Place], c)
		case InFiles, Held:
			if err := w.file(c); err != nil {
				return err
			}
		}
	}
	var hold string
	m.Layer, err = w.layer(members[InLayer], func(content io.Reader) (err error) {
		hold, err = w.putGenerated(LayerName, content)
		return err
	})
	if err != nil {
		return err
	}
	if m.Layer != nil {
		m.Layer.Held = hold
	}
	m.Private, err = w.layer(members[Private], w.filter.Private)
	if err != nil {
		return err
	}
	m.Entries = entries(changes)
	text, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return err
	}
	_, err = w.putGenerated(ManifestName, bytes.NewReader(append(text, '\n')))
	return err
}

func (w writer) file(c *change) error {
	out := Output{Name: c.output(), Perm: fs.FileMode(c.Mode).Perm(), Mtime: c.Mtime, Target: c.Target}
	if out.Mtime.IsZero() {
		out.Mtime = time.Now()
	}
	if c.Place == Held {
		out.Hold = c.Reason
	}
	if c.Type == Symlink {
		return w.put(out)
	}
	return w.read(c, func(_ *os.File, content io.Reader) error {
		out.Content = content
		return w.put(out)
	})
}

// layer passes a layer to take. It returns nil if there are no members.
func (w writer) layer(members []*change, take func(content io.Reader) error) (*Layer, error) {
	if len(members) == 0 {
		return nil, nil
	}
	pr, pw := io.Pipe()
	var layer *Layer
	written := make(chan error)
	go func() {
		var err error
		layer, err = writeLayer(pw, w.source, members)
		pw.CloseWithError(err)
		written <- err
	}()
	err := take(pr)
	_ = pr.Close()
	if err := cmp.Or(err, <-written); err != nil {
		return nil, err
	}
	return layer, nil
}

// putGenerated puts an output that the capture itself has made.
func (w writer) putGenerated(name string, content io.Reader) (hold string, err error) {
	hold, err = w.filter.Output(name)
	if err != nil {
		return "", err
	}
	return hold, w.put(Output{Name: name, Perm: 0o644, Mtime: time.Now(), Content: content, Hold: hold})
}
