package console

import (
	"cmp"
	"html/template"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	filesPerPage = 200
	// recentRuns is how many runs are searched for workspaces to offer.
	recentRuns = 500
)

// filesView is a directory or a file of a workspace, or with no Workspace the choice of one.
type filesView struct {
	Workspace  grant.Workspace
	Workspaces []string
	Crumbs     []crumb
	Rows       []fileRow
	Paging     paging
	Forks      []api.Fork
	// Content is the text of the file that was asked for, and NoContent why there is none.
	Content, NoContent string
}

type crumb struct {
	Name string
	Link template.URL
}

type fileRow struct {
	api.Entry
	Name     string
	IsDir    bool
	Modified time.Time
	// Author is nil if no run published this version.
	Author *api.Author
}

func loadFiles(v *visit) (*filesView, error) {
	page := new(filesView)
	if v.form.Get("workspace") == "" {
		runs, err := v.client.Runs(v.ctx, api.RunFilter{Limit: recentRuns})
		for _, run := range runs {
			page.Workspaces = append(page.Workspaces, run.Workspace.String())
		}
		slices.Sort(page.Workspaces)
		page.Workspaces = slices.Compact(page.Workspaces)
		return page, err
	}
	var err error
	page.Workspace, err = workspaceOf(v.form)
	if err != nil {
		return nil, err
	}
	name, target := page.Workspace.String(), v.form.Get("path")
	for dir := target; dir != "" && dir != "." && dir != "/"; dir = path.Dir(dir) {
		page.Crumbs = append(page.Crumbs, crumb{path.Base(dir), link("files", "workspace", name, "path", dir)})
	}
	page.Crumbs = append(page.Crumbs, crumb{name, link("files", "workspace", name)})
	slices.Reverse(page.Crumbs)
	return page, v.read(page.Workspace, "", func(r *reader) error { return page.fill(v, r, target) })
}

func (p *filesView) fill(v *visit, r *reader, target string) (err error) {
	var entries []api.Entry
	if target == "" {
		p.Forks, err = r.Forks(v.ctx)
	} else {
		entries, err = r.Stat(v.ctx, target)
	}
	switch {
	case err != nil:
		return err
	case target != "" && len(entries) == 0:
		return api.Errorf(api.CodeNotFound, "%s has no %.200q that you may read", p.Workspace, target)
	case target != "" && entries[0].Type() != api.TypeDir:
		err = p.addContent(v, r, entries[0])
	default:
		err = r.List(v.ctx, api.ListRequest{Dirs: []string{target}}, func(l api.Listing) error {
			entries = l.Entries
			return nil
		})
	}
	if err != nil {
		return err
	}
	// The type of a directory is the lowest.
	slices.SortFunc(entries, func(a, b api.Entry) int {
		return cmp.Or(cmp.Compare(min(a.Type(), api.TypeFile), min(b.Type(), api.TypeFile)), strings.Compare(a.Path, b.Path))
	})
	entries, p.Paging = pageOf(v, entries, filesPerPage)
	p.Rows, err = v.fileRows(r, entries)
	return err
}

func (p *filesView) addContent(v *visit, r *reader, file api.Entry) error {
	if file.Size > diff.MaxCompared {
		p.NoContent = "It is too large to show."
		return nil
	}
	contents, gone, err := diff.ReadWhole(v.ctx, r, []*api.Entry{&file})
	switch {
	case err != nil:
	case gone[0]:
		p.NoContent = "It has just been replaced."
	case slices.Contains(contents[0], 0):
		p.NoContent = "It is not text."
	default:
		p.Content = string(contents[0])
	}
	return err
}

func (v *visit) fileRows(r *reader, entries []api.Entry) ([]fileRow, error) {
	var sources []api.Source
	for _, e := range entries {
		if e.Type() != api.TypeDir {
			sources = append(sources, api.Source{Path: e.Path, Version: e.Version})
		}
	}
	authors, err := r.Authors(v.ctx, sources)
	rows := make([]fileRow, len(entries))
	for i, e := range entries {
		rows[i] = fileRow{Entry: e, Name: path.Base(e.Path), IsDir: e.Type() == api.TypeDir, Modified: time.Unix(0, e.Mtime)}
		if at := slices.IndexFunc(authors, func(a api.Author) bool { return a.Path == e.Path }); at >= 0 {
			rows[i].Author = &authors[at]
		}
	}
	return rows, err
}
