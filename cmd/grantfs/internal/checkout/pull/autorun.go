package pull

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/autorun"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
)

// findAutorun returns those of written that a tool would run by itself if they were checked out in root.
func findAutorun(ctx context.Context, repo git.Repo, root string, written git.Tree) (found []string, err error) {
	types := map[string]fs.FileMode{}
	for name, entry := range written {
		types[name] = map[string]fs.FileMode{git.ModeSymlink: fs.ModeSymlink, git.ModeSubmodule: fs.ModeDir}[entry.Mode]
	}
	for name := range written {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, known := types[dir]; !known {
				types[dir] = fs.ModeDir
			}
		}
	}
	var files []autorun.File
	for _, name := range slices.Sorted(maps.Keys(types)) {
		files = append(files, autorun.File{Name: name, Type: types[name]})
	}
	guard, err := autorun.New(ctx, root, files)
	if err != nil {
		return nil, err
	}
	for _, f := range slices.DeleteFunc(slices.Clone(files), func(f autorun.File) bool { return f.Type.IsDir() }) {
		reason, err := guard.Check(f, func() ([]byte, error) {
			var content bytes.Buffer
			err := repo.Run(ctx, nil, &content, "cat-file", "blob", written[f.Name].ID)
			return content.Bytes(), err
		})
		if err != nil {
			return nil, err
		}
		if reason != "" {
			found = append(found, f.Name)
		}
	}
	return found, nil
}
