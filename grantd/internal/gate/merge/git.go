package merge

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// branchPrefix starts the names of the branches and tags that arrive from forks.
const branchPrefix = "fork/"

// The files of a git directory, as gitrepository-layout(5) describes them.
var (
	inSubmodule = regexp.MustCompile(`(?s)^((?:.*/)?\.git/modules/.+?)/((?:objects|refs|logs|hooks|info|lfs|worktrees)/.*|[^/]+)$`)
	inGitDir    = regexp.MustCompile(`(?s)^((?:.*?/)??\.git)/(.*)$`)
	objectFile  = regexp.MustCompile(`^(objects/([0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(pack|idx|rev))|lfs/objects/.*)$`)
	refFile     = regexp.MustCompile(`^refs/(heads|tags)/(.+)$`)
	objectID    = regexp.MustCompile(`^[0-9a-f]{40}([0-9a-f]{24})?$`)
)

// splitGitDir returns the git directory in which path lies, and the path within it.
func splitGitDir(path string) (dir, name string, ok bool) {
	if !strings.Contains(path, ".git/") {
		return "", "", false
	}
	for _, layout := range []*regexp.Regexp{inSubmodule, inGitDir} {
		if parts := layout.FindStringSubmatch(path); parts != nil {
			return parts[1], parts[2], true
		}
	}
	return "", "", false
}

// mergeRepositories deals with the git directories that the target has too, and returns the changes that are left to merge.
// Of such a directory those are only the new objects: the target keeps its HEAD, index, branches, hooks and configuration.
func (m *Merger) mergeRepositories(ctx context.Context, side Side) (left []fork.Change, _ error) {
	byDir := map[string]map[string]fork.Change{}
	var heads []ledger.Slot
	for _, c := range side.Changes {
		dir, name, ok := splitGitDir(c.Path)
		if !ok {
			left = append(left, c)
			continue
		}
		if byDir[dir] == nil {
			byDir[dir], heads = map[string]fork.Change{}, append(heads, ledger.Slot{Path: dir + "/HEAD"})
		}
		if c.Dir {
			name += "/"
		}
		byDir[dir][name] = c
	}
	if err := m.lookUp(ctx, heads); err != nil {
		return nil, err
	}
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		if m.ours(ledger.Slot{Path: dir + "/HEAD"}) == nil {
			left = slices.AppendSeq(left, maps.Values(byDir[dir]))
			continue
		}
		added, err := m.newObjects(ctx, byDir[dir])
		if err != nil {
			return nil, err
		}
		left = append(left, added...)
		if err := m.addBranches(ctx, side.Name, dir, byDir[dir]); err != nil {
			return nil, err
		}
	}
	return left, nil
}

// newObjects returns the objects that the target lacks. One that it has stays, even if it is compressed differently.
func (m *Merger) newObjects(ctx context.Context, changes map[string]fork.Change) ([]fork.Change, error) {
	var added []fork.Change
	var slots []ledger.Slot
	for name, c := range changes {
		if objectFile.MatchString(name) && c.After != nil && !c.Dir {
			added, slots = append(added, fork.Change{Slot: c.Slot, After: c.After}), append(slots, c.Slot)
		}
	}
	err := m.lookUp(ctx, slots)
	return slices.DeleteFunc(added, func(c fork.Change) bool { return m.ours(c.Slot) != nil }), err
}

// addBranches gives the target a branch or tag for each that a side has made or moved.
func (m *Merger) addBranches(ctx context.Context, side, dir string, changes map[string]fork.Change) error {
	before, err := m.readRefs(ctx, changes, func(c fork.Change) *File { return fileOf(c.Before) })
	if err != nil {
		return err
	}
	after, err := m.readRefs(ctx, changes, func(c fork.Change) *File { return fileOf(c.After) })
	if err != nil {
		return err
	}
	for _, ref := range slices.Sorted(maps.Keys(after)) {
		if after[ref] == before[ref] {
			continue
		}
		parts := refFile.FindStringSubmatch(ref)
		branch := api.Branch{GitDir: dir, Name: parts[2], Commit: after[ref], Tag: parts[1] == "tags"}
		if !strings.HasPrefix(branch.Name, branchPrefix) { // those came from forks that were merged into this one
			branch.Name = branchPrefix + side + "/" + branch.Name
		}
		if err := m.setBranch(ctx, side, dir+"/refs/"+parts[1]+"/"+branch.Name, branch, before[ref]); err != nil {
			return err
		}
	}
	return nil
}

// setBranch writes a branch at path, unless the target has moved it away from was since an earlier merge.
func (m *Merger) setBranch(ctx context.Context, side, path string, branch api.Branch, was string) error {
	at := ledger.Slot{Path: path}
	if err := m.lookUp(ctx, []ledger.Slot{at}); err != nil {
		return err
	}
	ours := m.ours(at)
	text, err := m.bytes.read(ctx, ours)
	now := strings.TrimSpace(string(text))
	if err != nil || now == branch.Commit {
		return err
	}
	theirs, err := m.bytes.made([]byte(branch.Commit+"\n"), api.Attr{Mode: api.TypeFile | 0o644, Mtime: time.Now().UnixNano()})
	if err != nil {
		return err
	}
	moved := api.Conflict{From: side, Path: path, Reason: "the branch exists here, with another commit"}
	if ours == nil || now == was || m.settle(moved, ours, theirs, ours) == theirs {
		m.set(at, theirs)
		m.Branches = append(m.Branches, branch)
	}
	return nil
}

// readRefs returns the ids of the branches and tags that one side of the changed files has. A detached HEAD counts as the
// branch "detached".
func (m *Merger) readRefs(ctx context.Context, changes map[string]fork.Change, side func(fork.Change) *File) (map[string]string, error) {
	refs := map[string]string{}
	add := func(ref, id string) {
		if refFile.MatchString(ref) && !strings.HasSuffix(ref, ".lock") && objectID.MatchString(id) {
			refs[ref] = id
		}
	}
	packed, err := m.bytes.read(ctx, side(changes["packed-refs"]))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(packed)) {
		id, ref, _ := strings.Cut(strings.TrimSpace(line), " ")
		add(ref, id)
	}
	for name, c := range changes {
		if name == "HEAD" {
			name = "refs/heads/detached"
		}
		if c.Dir || !refFile.MatchString(name) {
			continue
		}
		id, err := m.bytes.read(ctx, side(c))
		if err != nil {
			return nil, err
		}
		add(name, strings.TrimSpace(string(id)))
	}
	return refs, nil
}
