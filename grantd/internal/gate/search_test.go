package gate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
)

// search returns the matches, sorted, much as grep prints them.
func (b *bench) search(run *access.Run, req api.SearchRequest) []string {
	var lines []string
	check(b.Search.Search(b.ctx, run, req, func(m api.Match) error {
		switch {
		case m.Truncated:
			lines = append(lines, "~more")
		case m.Binary:
			lines = append(lines, m.Path+": binary")
		case m.Line == 0:
			lines = append(lines, m.Path)
		default:
			lines = append(lines, fmt.Sprintf("%s:%d:%s", m.Path, m.Line, m.Text))
		}
		return nil
	}))
	slices.Sort(lines)
	return lines
}

func TestSearch(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const filler = (4<<20)/16 - 1 // puts the needle's line across the end of the first chunk
	b.seed(map[string]string{
		"a.go": "one\nTODO two\n\ntodo four", "src/b.go": "TODO crlf\r\n", "src/deep/c.txt": "TODO \xff\n", "src/empty": "",
		"src/key.pem": "TODO hidden", "blob": "\x00TODO\nTODO\n",
		"data/large": strings.Repeat("fifteen letters\n", filler) + "across the end: NEEDLE\n" + strings.Repeat("x", 5<<20) + "NEEDLE" + strings.Repeat("y", 1000) + "\nNEEDLE",
	})
	must(b.Commits.Commit(b.ctx, b.start(everything), &api.Cut{ID: api.NewID(), Changes: []api.Change{
		{Op: api.OpPut, Path: "src/link", Target: "TODO", Attr: api.Attr{Mode: api.TypeSymlink | 0o777}},
	}}, strings.NewReader("")))
	run := b.start(grant.Scope{Read: []string{"**"}, Deny: []string{"*.pem"}})
	for _, c := range []struct {
		req  api.SearchRequest
		want []string
	}{
		{api.SearchRequest{Pattern: "TODO"}, []string{"a.go:2:TODO two", "blob: binary", "src/b.go:1:TODO crlf", "src/deep/c.txt:1:TODO \uFFFD"}},
		{api.SearchRequest{Pattern: "^todo.*[rf]$", IgnoreCase: true, Glob: "*.go"}, []string{"a.go:4:todo four", "src/b.go:1:TODO crlf"}},
		{api.SearchRequest{Pattern: "^$", Glob: "a.go"}, []string{"a.go:3:"}},
		{api.SearchRequest{Glob: "src"}, []string{"src/b.go", "src/deep/c.txt", "src/empty", "src/link"}},
		{api.SearchRequest{Glob: "./src/*.{go,pem}"}, []string{"src/b.go"}},
		{api.SearchRequest{Pattern: "o", Glob: "a.go", Limit: 2}, []string{"a.go:1:one", "a.go:2:TODO two", "~more"}},
		{api.SearchRequest{Pattern: "two", Glob: "a.go", Limit: 1}, []string{"a.go:2:TODO two"}},
		{api.SearchRequest{Pattern: "NEEDLE", Glob: "data/"}, []string{
			fmt.Sprintf("data/large:%d:across the end: NEEDLE", filler+1),
			fmt.Sprintf("data/large:%d:%sNEEDLE%s", filler+2, strings.Repeat("x", 128), strings.Repeat("y", 378)),
			fmt.Sprintf("data/large:%d:NEEDLE", filler+3),
		}},
	} {
		if got := b.search(run, c.req); !slices.Equal(got, c.want) {
			t.Errorf("%+v finds %q, want %q", c.req, got, c.want)
		}
	}
}

func TestSearchListsOnlyWhereItsGlobCanMatch(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	list := b.pretend(1000, slices.Concat(spread("vendor", 50, 100), spread("src", 3, 3))...)
	if got := b.search(b.start(everything), api.SearchRequest{Glob: "src/**/f1.txt"}); len(got) != 3 || list.scanned("vendor") > 0 {
		t.Errorf("found %q, and scanned %d keys of vendor", got, list.scanned("vendor"))
	}
}
