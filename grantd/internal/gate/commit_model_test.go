package gate_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// model is a workspace as a node knows it.
type model struct {
	rng             *rand.Rand
	files, versions map[string]string
}

// nextCut changes the model at random, and returns the cut that does the same. With so few names, files often swap
// their bytes, and trade places with directories.
func (m *model) nextCut() []edit {
	before, paths := maps.Clone(m.files), slices.Sorted(maps.Keys(m.files))
	puts := map[string]edit{}
	for range 1 + m.rng.IntN(6) {
		path := []string{"a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "c/a/b"}[m.rng.IntN(8)]
		maps.DeleteFunc(m.files, func(other, _ string) bool {
			return strings.HasPrefix(other+"/", path+"/") || strings.HasPrefix(path, other+"/")
		})
		if m.rng.IntN(5) == 0 {
			continue
		}
		e, content := putOf(path, m.versions[path]), ""
		for range 1 + m.rng.IntN(2) {
			if len(paths) == 0 || m.rng.IntN(3) == 0 {
				text := fmt.Sprint(m.rng.IntN(3)) // the same bytes come again, and so do versions
				e.Content, e.data, content = append(e.Content, inline(1)), e.data+text, content+text
				continue
			}
			from := paths[m.rng.IntN(len(paths))]
			part := before[from][:min(len(before[from]), 20)]
			e.Content, content = append(e.Content, stored(from, m.versions[from], 0, len(part))), content+part
		}
		puts[path], m.files[path] = e, content
	}
	var edits []edit
	for _, path := range slices.Sorted(maps.Keys(puts)) {
		if _, ok := m.files[path]; ok {
			edits = append(edits, puts[path])
		}
	}
	for _, path := range paths {
		if _, ok := m.files[path]; !ok {
			edits = append(edits, deleteOf(path, m.versions[path]))
		}
	}
	m.rng.Shuffle(len(edits), func(i, j int) { edits[i], edits[j] = edits[j], edits[i] })
	return edits
}

func (m *model) play(b *bench, scope grant.Scope, want api.Outcome, cuts int, each func()) (runID string) {
	run := b.start(scope)
	defer b.finish(run)
	for range cuts {
		edits := m.nextCut()
		for i, r := range b.commit(run, want, edits...) {
			m.versions[edits[i].Path] = r.Version
		}
		each()
	}
	return run.ID
}

func TestRandomCutsMatchAModelWhetherPublishedAppliedOrUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	b.S3.Proxy.Inject(s3proxy.LostReply, mutation, s3proxy.Every(11))
	for seed := range uint64(6) {
		b.ws.Prefix = fmt.Sprint("seed", seed)
		m := &model{rand.New(rand.NewPCG(seed, 0)), map[string]string{}, map[string]string{}}
		m.play(b, everything, api.Published, 3, func() { b.expectPlain(m.files) })
		begun := maps.Clone(m.files)
		second := m.play(b, everything, api.Published, 5, func() { b.expectPlain(m.files) })
		published := maps.Clone(m.files)
		holder := m.play(b, reviewed, api.Held, 6, func() {})
		b.expectPlain(published)
		admin := b.start(everything)
		must(b.Review.Apply(b.ctx, admin, api.HeldRequest{Run: holder}))
		b.finish(admin)
		b.expectPlain(m.files)
		b.undo(&access.Run{ID: holder}, false)
		b.expectPlain(published)
		b.undo(&access.Run{ID: second}, false)
		b.expectPlain(begun)
	}
}
