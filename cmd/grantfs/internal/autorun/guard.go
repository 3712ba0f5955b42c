// Package autorun decides which files must not be copied from a workspace to the user's machine, because git or a
// similar tool would run them, or a program that they name, without being asked to.
//
// A sandbox chooses every name and byte in the workspace, and what an earlier copy left behind. So a git directory is
// known by its shape as well as its name, and takes only what is known to be data.
package autorun

import (
	"context"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/text/unicode/norm"
)

// File is a file, link or directory that is to be copied or deleted.
type File struct {
	// Name is the path below the destination.
	Name string
	Type fs.FileMode
}

// Guard judges the files of one copy against what was at the destination before it. Its maps have absolute paths as
// keys, after fold.
type Guard struct {
	dir, home string
	incoming  map[string]fs.FileMode
	// dirs holds the incoming directories, as they are spelled; the value is true if the copy creates it.
	dirs map[string]bool
	// gitDirs holds the git directories that there are or will be; the value is true if the copy creates it.
	gitDirs map[string]bool
	// checkouts holds the top directories of the work trees that are already there.
	checkouts map[string]bool
	// completing holds the files that would turn a local directory, with whatever is in it, into a git directory.
	completing map[string]bool
	// sha256 holds the git directories whose hashes are not SHA-1.
	sha256 map[string]bool
	named
}

// New examines the directory dir, the repositories around and in it, and the user's git configuration. In files, a
// directory comes before what is in it.
func New(ctx context.Context, dir string, files []File) (*Guard, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	g := &Guard{dir: dir, incoming: map[string]fs.FileMode{}, dirs: map[string]bool{}, gitDirs: map[string]bool{}, checkouts: map[string]bool{},
		completing: map[string]bool{}, sha256: map[string]bool{}, named: newNamed()}
	g.home, _ = filepath.EvalSymlinks(os.Getenv("HOME")) // without one, there is none to guard
	for _, f := range files {
		g.incoming[fold(path.Join(dir, f.Name))] = f.Type
	}
	if err := g.readUserSettings(ctx); err != nil {
		return nil, err
	}
	for above := dir; ; above = path.Dir(above) {
		if err := g.examine(ctx, above, true); err != nil {
			return nil, err
		}
		if above == "/" {
			break
		}
	}
	// A link where a directory is to be gets replaced, so what it leads to does not count.
	local := map[string]bool{dir: true}
	for _, f := range files {
		if name := path.Join(dir, f.Name); f.Type.IsDir() {
			local[name] = local[path.Dir(name)] && isRealDir(name)
			g.dirs[name] = !local[name]
			if local[name] && unix.Access(name, unix.R_OK|unix.X_OK) != nil {
				g.trees[fold(name)] = "a local directory that you cannot read could be a git repository"
			}
			if err := g.examine(ctx, name, local[name]); err != nil {
				return nil, err
			}
		}
	}
	return g, nil
}

// Check returns why f must be left out, or "" if it may be written. It calls read only if the answer depends on the
// file's content. A directory that is left out may still be entered, but must not replace anything or be changed.
func (g *Guard) Check(f File, read func() ([]byte, error)) (reason string, err error) {
	name := path.Join(g.dir, f.Name)
	reason, check := g.judge(name, f.Type)
	if check == nil {
		return reason, nil
	}
	content, err := read()
	if err != nil {
		return "", err
	}
	return check(name, string(content)), nil
}

// CheckRemoval returns why f, which is at the destination, must stay, or "" if it may be deleted.
func (g *Guard) CheckRemoval(f File) (reason string) {
	reason, _ = g.judge(path.Join(g.dir, f.Name), f.Type)
	return reason
}

// Completes reports whether f would make a repository out of a local directory. It holds even for a new directory.
func (g *Guard) Completes(f File) bool { return g.completing[fold(path.Join(g.dir, f.Name))] }

// contentCheck returns why a new file with that content must be left out, or "".
type contentCheck func(name, content string) (reason string)

// judge decides by a file's path, or returns the check to make on its content.
func (g *Guard) judge(name string, kind fs.FileMode) (reason string, check contentCheck) {
	key := fold(name)
	if g.completing[key] {
		return "it would make a git repository out of files that are already here", nil
	}
	if reason := g.reason(key, kind); reason != "" {
		return reason, nil
	}
	if reason := g.toolReason(key); reason != "" {
		return reason, nil
	}
	isNew := kind.IsRegular() && !exists(name)
	if _, isGitDir := g.gitDirs[key]; isGitDir || path.Base(key) == dotGit {
		reason = "it decides which repository git uses here"
		if isNew && path.Base(name) == dotGit {
			check = g.checkGitFile
		}
	}
	// Every git directory around the file counts: one can be hidden among another's refs.
	nested := false
	for dir := path.Dir(key); dir != "/"; dir = path.Dir(dir) {
		if _, ok := g.gitDirs[dir]; !ok {
			continue
		}
		switch rest := key[len(dir)+1:]; {
		case nested && innerGitDirs.MatchString(rest):
		case rest == "index" && kind.IsRegular():
			check = g.checkIndex
		case gitData.MatchString(rest) && kind&fs.ModeSymlink == 0:
		case rest == "config" && isNew:
			check = g.checkConfig
		case rest == "config":
			return "git's configuration can name programs", nil
		default:
			return "it is a hook or a setting of git's", nil
		}
		nested = true
	}
	return reason, check
}

var (
	// toolSettings finds the files in which other version control systems keep their hooks.
	toolSettings = regexp.MustCompile(`/\.(hg|sl|jj|bzr)(/repo|/branch)?(/(hgrc.*|config.*|workspace-config.*|sharedpath|branch\.conf))?$`)
	// checkoutSettings finds what the tools that someone has set up in a checkout run when it is opened or committed to.
	checkoutSettings = regexp.MustCompile(`(^|/)(` + strings.Join([]string{
		// Managers of git's hooks.
		`\.husky(/.*)?`, `\.huskyrc.*`, `\.pre-commit-config\.ya?ml`, `\.?lefthook(-local)?(\.[a-z]+|/.*)?`, `\.overcommit\.yml`,
		`\.lintstagedrc.*`, `lint-staged\.config\..*`,
		// Editors and shells.
		`\.vscode(/(settings|tasks)\.json)?`, `\.idea(/(workspace|watchertasks|startup)\.xml)?`, `\.zed(/settings\.json)?`,
		`\.devcontainer(\.json|/.*)?`, `\.envrc`, `\.?mise(\.local)?\.toml`,
		// Agents' hooks and servers.
		`\.mcp\.json`, `\.?opencode\.jsonc?`,
		`\.(claude|codex|cursor|gemini|opencode|vscode)(/(settings[^/]*\.json|config\.toml|mcp\.json|hooks\.json|(hooks|plugins?)(/.*)?))?`,
	}, "|") + `)$`)
)

// toolReason covers the tools that have fixed places for what they run.
func (g *Guard) toolReason(key string) string {
	if toolSettings.MatchString(key) {
		return "it can hold the hooks of a version control system"
	}
	// Dot files in the home directory are guarded, unless the export's destination is itself among them.
	if home := fold(g.home) + "/"; g.home != "" && strings.HasPrefix(key, home+".") && strings.HasPrefix(home, strings.TrimSuffix(fold(g.dir), "/")+"/") {
		return "programs take their settings from dot files in your home directory"
	}
	for dir := path.Dir(key); dir != "/"; dir = path.Dir(dir) {
		if g.checkouts[dir] && checkoutSettings.MatchString(key[len(dir)+1:]) {
			return "a hook manager, an editor or an agent runs what it says"
		}
	}
	return ""
}

// fold normalises a path, so that two paths which some file system treats as one compare equal. APFS and HFS+ ignore
// case, the Unicode form and some invisible characters. NTFS ignores a name's final dots and spaces, and its stream
// suffix.
func fold(name string) string {
	segments := strings.Split(strings.ToLower(strings.ToUpper(norm.NFD.String(name))), "/")
	for i, segment := range segments {
		folded, _, _ := strings.Cut(strings.Map(visible, segment), ":")
		folded = strings.TrimRight(folded, ". ")
		switch folded {
		case "":
		case "git~1":
			segments[i] = dotGit
		default:
			segments[i] = folded
		}
	}
	return strings.Join(segments, "/")
}

func visible(r rune) rune {
	if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
		return -1
	}
	return r
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

func isRealDir(name string) bool {
	info, err := os.Lstat(name)
	return err == nil && info.IsDir()
}
