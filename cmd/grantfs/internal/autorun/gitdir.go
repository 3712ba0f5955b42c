package autorun

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
)

const dotGit = ".git"

var (
	// gitData matches, after fold, what git only reads as data in its directory. All else is left out: hooks and
	// configuration, but also commondir, alternates, and the commands that a rebase has still to run.
	gitData = regexp.MustCompile(`^(` + strings.Join([]string{
		`objects(/([0-9a-f]{2}|pack)(/.*)?|/info(/(packs|commit-graph.*))?)?`, `(refs|logs|reftable|lfs|rr-cache)(/.*)?`,
		`([a-z_]+_)?head`, `auto_merge`, `packed-refs`, `shallow`, `description`, `[a-z_]+msg`,
		`merge_(mode|rr)`, `info(/(exclude|refs|sparse-checkout))?`, `hooks/[a-z-]+\.sample`,
	}, "|") + `)$`)
	// innerGitDirs matches where a git directory keeps those of its submodules and work trees.
	innerGitDirs = regexp.MustCompile(`^(modules|worktrees)/`)
)

// marks are the entries by which git recognises a git directory.
var marks = []string{"HEAD", "objects", "refs", "commondir"}

func isGitDir(has func(mark string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

// examine notes whether dir is a git directory or the top of a work tree, now or after the copy. local says that it
// exists now.
func (g *Guard) examine(ctx context.Context, dir string, local bool) error {
	key := fold(dir)
	has := func(name string) bool { return local && exists(path.Join(dir, name)) }
	will := func(name string) bool {
		_, comes := g.incoming[path.Join(key, strings.ToLower(name))]
		return comes || has(name)
	}
	switch {
	case isGitDir(has):
		if err := g.localRepository(ctx, dir, workTreeOf(dir)); err != nil {
			return err
		}
	case path.Base(key) != dotGit && !isGitDir(will):
	case path.Base(key) == dotGit || !local || isEmpty(dir):
		g.addGitDir(key, !local)
	default:
		for _, mark := range marks {
			g.completing[path.Join(key, strings.ToLower(mark))] = !has(mark)
		}
	}
	if has(".hg") || has(".jj") || has(".sl") || has(dotGit) {
		g.checkout(dir)
	}
	if will(dotGit) {
		g.apply(g.user, dir)
	}
	if !has(dotGit) {
		return nil
	}
	return g.localRepository(ctx, g.linkedDir(path.Join(dir, dotGit), "gitdir: "), dir)
}

// checkout notes the top of a work tree, and guards the targets of any of its tools' settings that are links.
func (g *Guard) checkout(top string) {
	g.checkouts[fold(top)] = true
	entries, _ := os.ReadDir(top) // New guards all of a directory that cannot be read
	for _, e := range entries {
		if e.Type()&fs.ModeSymlink != 0 && checkoutSettings.MatchString(fold(e.Name())) {
			g.trees[fold(g.resolve(path.Join(top, e.Name())))] = "a tool reads it as " + e.Name()
		}
	}
	// Husky's own hooks look these up by name.
	if husky := path.Join(top, ".husky"); exists(husky) {
		g.hooks(husky, top)
	}
}

// workTreeOf returns where the programs of the repository in gitDir run, going by the directory's name.
func workTreeOf(gitDir string) string { return strings.TrimSuffix(gitDir, "/"+dotGit) }

func (g *Guard) addGitDir(key string, isNew bool) {
	wasNew, known := g.gitDirs[key]
	g.gitDirs[key] = isNew && (wasNew || !known)
}

// linkedDir returns the directory that name is, or leads to as a link or as a file that holds prefix and a path.
func (g *Guard) linkedDir(name, prefix string) string {
	resolved := g.resolve(name)
	if target, ok := strings.CutPrefix(readText(resolved), prefix); ok && target != "" {
		return g.resolve(from(path.Dir(name), strings.TrimRight(target, "\r\n")))
	}
	return resolved
}

// localRepository guards a repository that is already there, and all that its hooks and configuration name.
func (g *Guard) localRepository(ctx context.Context, gitDir, top string) error {
	dirs := []string{gitDir}
	if common := path.Join(gitDir, "commondir"); exists(common) {
		dirs = append(dirs, g.linkedDir(common, ""))
	}
	g.apply(g.user, top)
	for _, dir := range dirs {
		g.addGitDir(fold(dir), false)
		g.hooks(path.Join(dir, "hooks"), top)
		if usesSHA256.MatchString(readText(path.Join(dir, "config"))) {
			g.sha256[fold(gitDir)] = true
		}
		for _, name := range []string{"config", "config.worktree"} {
			settings, err := g.readSettings(ctx, path.Join(dir, name))
			if err != nil {
				return err
			}
			g.apply(settings, top)
		}
	}
	return nil
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && len(entries) == 0
}

// relative matches a path that can be resolved as text: only its start leads upwards.
var relative = regexp.MustCompile(`^(\.\./)*([^/\x00-\x1f]+/)*[^/\x00-\x1f]+$`)

// copiedDir returns the key of the directory that target names from dir, if that is one which the copy makes.
func (g *Guard) copiedDir(dir, target string) (key string, ok bool) {
	name := path.Join(dir, target)
	if !relative.MatchString(target) || path.Clean(target) != target {
		return "", false
	}
	// Nothing on the way may be a link: a name in another case could be one.
	for above := name; len(above) > len(g.dir); above = path.Dir(above) {
		if _, isDir := g.dirs[above]; !isDir {
			return "", false
		}
	}
	return fold(name), g.dirs[name]
}

// checkGitFile allows a submodule's .git file if it points to a git directory that is copied with it. If it pointed to a
// local repository, git would look for that repository's hooks among the copied files.
func (g *Guard) checkGitFile(name, content string) string {
	if target, ok := strings.CutPrefix(strings.TrimSuffix(content, "\n"), "gitdir: "); ok {
		if key, ok := g.copiedDir(path.Dir(name), target); ok && g.gitDirs[key] {
			return ""
		}
	}
	return "it would have git use a repository that is not part of this copy"
}

// Only the plain lines that git itself writes are understood, so that git cannot read a line in another way.
var (
	sectionLine = regexp.MustCompile(`^\[([A-Za-z]+)( "[^"\\\x00-\x1f]*")?\]$`)
	settingLine = regexp.MustCompile(`^[ \t]*([A-Za-z][A-Za-z0-9-]*) *= *([^"\\;#\x00-\x1f]*)$`)
	blankLine   = regexp.MustCompile(`^[ \t]*([#;][^\x00-\x08\x0a-\x1f]*)?$`)

	harmlessKey = regexp.MustCompile(`^(` + strings.Join([]string{
		`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol)`,
		`extensions\.(objectformat|refstorage)`, `user\.(name|email)`, `init\.defaultbranch`, `pull\.(rebase|ff)`, `gc\.auto`,
		`remote\.\*\.(fetch|push|mirror|tagopt|promisor|partialclonefilter)`, `branch\.\*\.(merge|rebase|vscode-merge-base)`,
		`submodule\.(\*\.)?active`, `lfs\.repositoryformatversion`,
	}, "|") + `)$`)
	addressKey = regexp.MustCompile(`^(remote\.\*\.(push)?url|branch\.\*\.(push)?remote|submodule\.\*\.url)$`)
	// plainAddress leaves out HELPER::ADDRESS and unknown schemes, for which git runs a program of that name.
	plainAddress = regexp.MustCompile(`^((https?|ssh|git|file)://[\w/][\w.~%@:/+-]*|(\w[\w.@-]*:)?/?[\w.~][\w.~%@/+-]*)$`)
)

// checkConfig lets a new repository have its configuration, if every line is known to name no program.
func (g *Guard) checkConfig(name, content string) string {
	var section string
	for i, line := range strings.Split(content, "\n") {
		if m := sectionLine.FindStringSubmatch(line); m != nil {
			section = m[1] + "."
			if m[2] != "" {
				section += "*."
			}
		} else if m := settingLine.FindStringSubmatch(line); m != nil {
			if key := strings.ToLower(section + m[1]); !g.harmless(path.Dir(name), key, m[2]) {
				return fmt.Sprintf("it sets %s, which could have git run a program", key)
			}
		} else if !blankLine.MatchString(line) {
			return fmt.Sprintf("its line %d is not a plain setting, and could have git run a program", i+1)
		}
	}
	g.sha256[fold(path.Dir(name))] = usesSHA256.MatchString(content)
	return ""
}

func (g *Guard) harmless(gitDir, key, value string) bool {
	switch {
	case addressKey.MatchString(key):
		return plainAddress.MatchString(value)
	case key == "core.worktree":
		return g.isSubmodule(gitDir, value)
	}
	return harmlessKey.MatchString(key)
}

// isSubmodule reports whether workTree, where git will check files out, is a new submodule that holds nothing guarded.
func (g *Guard) isSubmodule(gitDir, workTree string) bool {
	key, ok := g.copiedDir(gitDir, workTree)
	if !ok {
		return false
	}
	dir := path.Join(gitDir, workTree)
	reason, _ := g.judge(dir, fs.ModeDir)
	_, check := g.judge(path.Join(dir, dotGit), 0)
	kind, comes := g.incoming[key+"/"+dotGit]
	return reason == "" && check != nil && comes && kind.IsRegular()
}
