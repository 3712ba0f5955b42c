package staging

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

type modelFile struct {
	in   *Inode
	data []byte
	// half is set from a change while the file is open until it is closed or fsynced.
	half bool
	// sound has the contents that a cut may show while it is: none is older than the last fsync, or is half of a write.
	sound []string
	// kernel has the file's backing, if it was given one. uncollected is set from a write there until staging must know of it.
	kernel      *testKernel
	uncollected bool
}

// model drives an area as a tree would, and keeps the bytes that each name should have.
type model struct {
	dir    string
	bucket *bucket
	area   *Area
	names  map[string]*modelFile
	open   []*modelFile
	// unsynced has the names that a power cut could still take back.
	unsynced map[string]bool
	large    bool // files reach past the heads of their spools
	// passedThrough counts the writes that went to backing files.
	passedThrough *int
}

var modelNames = rapid.SampledFrom([]string{"a", "b", "c", "d", "scratch"})

func (m *model) start(t *rapid.T) {
	check(t, os.RemoveAll(m.dir))
	m.reopen(t)
	m.names, m.open, m.unsynced = map[string]*modelFile{}, nil, map[string]bool{}
	for path, data := range m.bucket.files(t) {
		entry := m.bucket.put(path, []byte(data))
		m.names[path] = &modelFile{in: m.area.Stored(entry), data: []byte(data), sound: []string{data}}
	}
}

func (m *model) reopen(t *rapid.T) {
	var err error
	m.area, err = Open(m.dir, Options{Quota: 2 * minRoom, Local: func(path string) bool { return path == "scratch" }})
	check(t, err)
	m.area.passthrough.pace.SetLimit(rate.Inf)
}

func (m *model) pick(t *rapid.T) (string, *modelFile) {
	name := modelNames.Draw(t, "name")
	if m.names[name] == nil {
		m.bind(t, name, &modelFile{in: m.area.New(fileAttr, ""), sound: []string{""}}, "")
	}
	m.area.Track(name, m.names[name].in)
	return name, m.names[name]
}

// target is a file to change: a named one, or one that is open and may have lost its name.
func (m *model) target(t *rapid.T) *modelFile {
	if len(m.open) > 0 && rapid.Bool().Draw(t, "open") {
		return m.open[rapid.IntRange(0, len(m.open)-1).Draw(t, "descriptor")]
	}
	_, f := m.pick(t)
	return f
}

func (m *model) bind(t *rapid.T, name string, f *modelFile, unbind string) {
	if old := m.names[name]; old != nil {
		m.area.Track(name, old.in)
	}
	check(t, m.area.Update(func(tx *Tx) {
		if name != "" {
			tx.Bind(name, f.in)
			m.names[name], m.unsynced[name] = f, true
		}
		if unbind != "" {
			tx.Bind(unbind, nil)
			delete(m.names, unbind)
		}
	}))
}

func (f *modelFile) resize(size int) {
	f.data = append(f.data, make([]byte, max(0, size-len(f.data)))...)[:size]
}

// changed follows a change of content.
func (m *model) changed(f *modelFile) { f.half = slices.Contains(m.open, f) }

func (m *model) passThrough(t *rapid.T, f *modelFile, text string, off int) {
	check(t, f.kernel.write(text, int64(off)))
	f.uncollected = true
	*m.passedThrough++
}

// overwriteTails notes that a write to a backing file also reaches the bytes beyond the head that were fsynced, as on a disk.
func (f *modelFile) overwriteTails(text string, off int) {
	from := max(off, headSize)
	for _, old := range f.sound {
		if from < min(len(old), off+len(text)) {
			now := []byte(old)
			copy(now[from:], text[from-off:])
			f.sound = append(f.sound, string(now))
		}
	}
}

func (m *model) fsync(t *rapid.T) {
	name, f := m.pick(t)
	if name == "scratch" {
		return
	}
	check(t, m.area.Sync(f.in))
	f.half, f.sound, m.unsynced[name] = false, []string{string(f.data)}, false
}

// cut begins a cut, and notes what it may take as it stands.
func (m *model) cut(t *rapid.T, kind Kind) {
	m.bucket.commit(t, m.area)
	for _, f := range m.names {
		if kind == Whole || !f.half {
			f.sound = append(f.sound, string(f.data))
		}
	}
	_, err := m.area.Cut(kind)
	check(t, err)
}

// expectDiskState checks the bucket after a cut, given what it had before.
func (m *model) expectDiskState(t *rapid.T, before map[string]string) {
	now := m.bucket.files(t)
	for name := range now {
		if m.names[name] == nil || name == "scratch" {
			t.Fatalf("the bucket still has %s", name)
		}
	}
	for name, f := range m.names {
		got, there := now[name]
		old, was := before[name]
		switch {
		case name == "scratch":
		case there && got == string(f.data) && !f.half:
		case there && f.half && slices.Contains(f.sound, got):
		case f.half && m.unsynced[name] && there == was && got == old:
		default:
			t.Fatalf("%s is %q (there: %v) in the bucket, and %+v on the node", name, got, there, f)
		}
	}
}

func (m *model) actions() map[string]func(*rapid.T) {
	offsets := rapid.IntRange(0, 40)
	if m.large {
		offsets = rapid.OneOf(offsets, rapid.IntRange(headSize-15, headSize+15))
	}
	return map[string]func(*rapid.T){
		"write": func(t *rapid.T) {
			f, off, text := m.target(t), offsets.Draw(t, "off"), rapid.StringMatching("[a-z]{1,12}").Draw(t, "text")
			if f.kernel.has() && rapid.Bool().Draw(t, "passed through") {
				m.passThrough(t, f, text, off)
			} else {
				check(t, m.area.Write(f.in, []byte(text), int64(off)))
			}
			if f.kernel.has() {
				f.overwriteTails(text, off)
			}
			f.resize(max(len(f.data), off+len(text)))
			copy(f.data[off:], text)
			m.changed(f)
		},
		"truncate": func(t *rapid.T) {
			f, size := m.target(t), offsets.Draw(t, "size")
			check(t, m.area.Truncate(f.in, int64(size)))
			f.resize(size)
			m.changed(f)
		},
		"punch": func(t *rapid.T) {
			f, off, n := m.target(t), offsets.Draw(t, "off"), offsets.Draw(t, "length")
			check(t, m.area.Punch(f.in, int64(off), int64(n)))
			clear(f.data[min(off, len(f.data)):min(off+n, len(f.data))])
			m.changed(f)
		},
		"open": func(t *rapid.T) {
			_, f := m.pick(t)
			m.area.Acquire(f.in, true)
			m.open = append(m.open, f)
			if !f.kernel.has() && rapid.Bool().Draw(t, "offer passthrough") {
				f.kernel = new(testKernel)
				m.area.PassThrough(f.in, os.O_WRONLY, f.kernel)
			}
		},
		"stat": func(t *rapid.T) {
			f := m.target(t)
			check(t, m.area.Collect(f.in))
			f.uncollected = false
		},
		"close": func(t *rapid.T) {
			if len(m.open) > 0 {
				f := m.open[0]
				check(t, m.area.Release(f.in, true))
				m.open, f.uncollected = m.open[1:], false
				f.half = f.half && slices.Contains(m.open, f)
				if len(f.data) == 0 {
					f.sound = append(f.sound, "")
				}
			}
		},
		"link or rename": func(t *rapid.T) {
			from, f := m.pick(t)
			if to := modelNames.Draw(t, "to"); m.names[to] != f {
				m.bind(t, to, f, rapid.SampledFrom([]string{from, ""}).Draw(t, "unlink"))
			}
		},
		"unlink": func(t *rapid.T) {
			name, _ := m.pick(t)
			m.bind(t, "", nil, name)
		},
		"fsync": m.fsync,
		"fsync the directory": func(t *rapid.T) {
			check(t, m.area.SyncDir(""))
			clear(m.unsynced)
		},
		"cut": func(t *rapid.T) { m.cut(t, rapid.SampledFrom([]Kind{Whole, Timed}).Draw(t, "kind")) },
		"timed cut": func(t *rapid.T) {
			m.bucket.commit(t, m.area)
			before := m.bucket.files(t)
			m.cut(t, Timed)
			m.bucket.commit(t, m.area)
			m.expectDiskState(t, before)
		},
		"commit": func(t *rapid.T) { m.bucket.commit(t, m.area) },
		"compact": func(t *rapid.T) {
			m.bucket.commit(t, m.area)
			m.area.mu.Lock() // backings are polled
			defer m.area.unlock()
			check(t, m.area.snapshot())
		},
		"crash": m.crash,
		"": func(t *rapid.T) {
			for _, f := range slices.Concat(m.open, slices.Collect(maps.Values(m.names))) {
				if got := m.bucket.read(t, m.area, f.in); !f.uncollected && got != string(f.data) {
					t.Fatalf("a file reads %q, want %q", got, f.data)
				}
			}
		},
	}
}

// crash publishes from the disk alone, and starts another run on the result.
func (m *model) crash(t *rapid.T) {
	check(t, m.area.Close())
	m.reopen(t)
	m.bucket.commit(t, m.area)
	before := m.bucket.files(t)
	m.bucket.publish(t, m.area, Stopped)
	m.expectDiskState(t, before)
	got, want := m.bucket.files(t), map[string]string{}
	for name, c := range m.bucket.held {
		got[name] = c.content
	}
	for name, f := range m.names {
		if name != "scratch" {
			want[name] = string(f.data)
		}
	}
	if !maps.Equal(got, want) || m.area.Dirty() {
		t.Fatalf("after recovery the bucket has or holds %q, want %q; dirty: %v", got, want, m.area.Dirty())
	}
	clear(m.bucket.held)
	check(t, m.area.Close())
	m.start(t)
}

func TestAnyHistoryReadsAndRecoversLikeBytesInMemory(t *testing.T) {
	dir, passedThrough := t.TempDir(), 0
	defer func() {
		if passedThrough == 0 && canPassThrough(dir) {
			t.Error("no write was passed through")
		}
	}()
	rapid.Check(t, func(t *rapid.T) {
		m := &model{dir: dir, bucket: newBucket(), passedThrough: &passedThrough, large: rapid.Bool().Draw(t, "large")}
		m.bucket.put("a", []byte("stored bytes of a, which go on for a while"))
		m.bucket.put("b", []byte("STORED B"))
		m.start(t)
		t.Repeat(m.actions())
		m.crash(t)
	})
}
