package staging

import (
	"bytes"
	"strconv"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

var fileAttr = api.Attr{Mode: api.TypeFile | 0o644}

// bucket applies cuts in memory. It is stricter than the gate: a replaced version is gone unless it was pinned.
type bucket struct {
	current  map[string]string
	versions map[api.Source][]byte
	pinned   map[api.Source]bool
	held     map[string]heldChange
}

type heldChange struct {
	api.Change
	content string
}

func newBucket() *bucket {
	return &bucket{map[string]string{}, map[api.Source][]byte{}, map[api.Source]bool{}, map[string]heldChange{}}
}

func (b *bucket) put(path string, data []byte) api.Entry {
	version := "v" + strconv.Itoa(len(b.versions))
	b.current[path], b.versions[api.Source{Path: path, Version: version}] = version, data
	return api.Entry{Path: path, Version: version, Size: int64(len(data)), Attr: fileAttr}
}

func (b *bucket) get(t failer, path, version string) []byte {
	source := api.Source{Path: path, Version: version}
	if b.current[path] != version && !b.pinned[source] {
		t.Fatalf("version %s of %s is needed, but was replaced and not pinned", version, path)
	}
	return b.versions[source]
}

func (b *bucket) files(t failer) map[string]string {
	files := map[string]string{}
	for path, version := range b.current {
		files[path] = string(b.get(t, path, version))
	}
	return files
}

func (b *bucket) read(t failer, a *Area, in *Inode) string {
	p := bytes.Repeat([]byte{'?'}, int(a.Stat(in).Size)+3)
	n, err := a.Read(in, p, 0, func(o cache.Object, p []byte, off int64) error {
		copy(p, b.get(t, o.Path, o.Version)[off:])
		return nil
	})
	check(t, err)
	return string(p[:n])
}

func (b *bucket) pin(t failer, a *Area) {
	sources, pinned := a.Unpinned()
	for _, source := range sources {
		b.get(t, source.Path, source.Version)
		b.pinned[source] = true
	}
	pinned()
}

// commit carries out the pending cut, if there is one.
func (b *bucket) commit(t failer, a *Area) {
	cut := a.Pending()
	if cut == nil {
		return
	}
	b.pin(t, a)
	contents := make([][]byte, len(cut.Changes))
	for i, c := range cut.Changes {
		if (c.Op == api.OpPut || c.Op == api.OpDelete) && b.current[c.Path] != c.Base {
			t.Fatalf("false conflict: %s is at %q, and the change expects %q", c.Path, b.current[c.Path], c.Base)
		}
		var inline bytes.Buffer
		check(t, cut.Body(i, &inline))
		for _, p := range c.Content {
			switch {
			case p.Zero:
				contents[i] = append(contents[i], make([]byte, p.Size)...)
			case p.From != nil:
				contents[i] = append(contents[i], b.get(t, p.From.Path, p.From.Version)[p.From.Offset:][:p.Size]...)
			default:
				contents[i] = append(contents[i], inline.Next(int(p.Size))...)
			}
		}
	}
	results := make([]api.Result, len(cut.Changes))
	for i, c := range cut.Changes {
		results[i].Outcome = api.Published
		switch {
		case c.Hold != "":
			results[i].Outcome, b.held[c.Path] = api.Held, heldChange{c, string(contents[i])}
		case c.Op == api.OpPut:
			results[i].Version = b.put(c.Path, contents[i]).Version
		case c.Op == api.OpDelete:
			delete(b.current, c.Path)
		}
	}
	check(t, cut.Complete(results))
}

func (b *bucket) publish(t failer, a *Area, kind Kind) {
	b.commit(t, a)
	_, err := a.Cut(kind)
	check(t, err)
	b.commit(t, a)
	if kind != Timed {
		_, err = a.CutRest(kind)
		check(t, err)
		b.commit(t, a)
	}
}
