package gitdirs

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// The files by which git links directories, as gitrepository-layout(5) describes them.
const (
	// dotGit, where it is a file, has linkPrefix and the path of the work tree's git directory.
	dotGit     = ".git"
	linkPrefix = "gitdir: "
	// The git directory of a linked work tree names the main one in commonDirFile, and its own work tree in backLinkFile.
	commonDirFile = "commondir"
	backLinkFile  = "gitdir"
	// alternatesFile lists other repositories from which this one borrows objects.
	alternatesFile = "objects/info/alternates"

	// maxLink is the longest path that Linux takes.
	maxLink = 4096
)

// inspect follows the links of the work tree at dir, if there is one.
func (s *search) inspect(ctx context.Context, dir string) {
	s.start("link of "+dir, func() error { return s.follow(ctx, dir) })
	s.checkAlternates(ctx, path.Join(dir, dotGit))
}

// checkAlternates doubts a repository that borrows objects. The list has absolute paths, and nothing to confirm them by.
func (s *search) checkAlternates(ctx context.Context, gitDir string) {
	s.start("alternates of "+gitDir, func() error {
		alternates, err := s.read(ctx, path.Join(gitDir, alternatesFile))
		if err == nil && alternates != "" {
			return doubt(doubtElsewhere)
		}
		return err
	})
}

// follow records the git directory that tree's .git file names.
func (s *search) follow(ctx context.Context, tree string) error {
	text, err := s.read(ctx, path.Join(tree, dotGit))
	if err != nil || text == "" {
		return err
	}
	// A .git that is a symbolic link is stored as the link's target, and so is the same without the prefix.
	target := strings.TrimPrefix(text, linkPrefix)
	if dir := path.Join(tree, target); !isAbsolute(target) && usable(dir) {
		exists, err := s.record(ctx, tree, dir)
		if exists || err != nil {
			return err
		}
	}
	return s.followForeign(ctx, tree, target)
}

// followForeign follows a path from the machine on which git wrote it. Where the workspace's root lay there is unknown,
// so each tail of the path is tried. A match is certain only if it links back to tree from that same root.
func (s *search) followForeign(ctx context.Context, tree, target string) error {
	segments := strings.Split(path.Clean(target), "/")
	certain := false
	for i := 1; i < len(segments); i++ {
		root, dir := strings.Join(segments[:i], "/"), strings.Join(segments[i:], "/")
		if !usable(dir) {
			continue
		}
		exists, err := s.record(ctx, tree, dir)
		if err != nil {
			return err
		}
		if !exists {
			continue
		}
		backLink, err := s.read(ctx, path.Join(dir, backLinkFile))
		if err != nil {
			return err
		}
		certain = certain || backLink == root+"/"+path.Join(tree, dotGit)
	}
	if !certain {
		return doubt(doubtElsewhere)
	}
	return nil
}

// record adds dir to what has been found, with the main git directory that it shares, if dir is a git directory.
func (s *search) record(ctx context.Context, tree, dir string) (exists bool, err error) {
	head, err := s.read(ctx, path.Join(dir, "HEAD"))
	if err != nil || head == "" {
		return false, err
	}
	s.add(ctx, tree, dir)
	common, err := s.read(ctx, path.Join(dir, commonDirFile))
	if err != nil || common == "" {
		return true, err
	}
	main := path.Join(dir, common)
	if isAbsolute(common) || main != "." && !usable(main) {
		return true, doubt(doubtElsewhere)
	}
	s.add(ctx, tree, main)
	return true, nil
}

func (s *search) add(ctx context.Context, tree, dir string) {
	s.checkAlternates(ctx, dir)
	// A bare repository may have its work trees inside it, and hiding all of it would hide those too. Every grant with a
	// deny pattern hides the objects of a bare repository in any case.
	if dir == "." || strings.HasPrefix(tree+"/", dir+"/") {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[dir] = true
}

// isAbsolute recognises the paths of Unix, and those of Windows as git writes them, such as C:/src.
func isAbsolute(p string) bool { return path.IsAbs(p) || len(p) > 2 && p[1:3] == ":/" }

// read returns the text of a small file without its final line break, or "" if there is no such file.
func (s *search) read(ctx context.Context, file string) (string, error) {
	_, text, err := s.store.Peek(ctx, s.workspace.Bucket, s.workspace.Key(file), maxLink)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrRange) || storage.BadName(err) {
		return "", nil
	}
	return strings.TrimRight(string(text), "\r\n"), err
}
