package autorun

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
)

const (
	// maxLinks is how many links Linux follows in one path.
	maxLinks = 40
	// maxText bounds what is read of a script or of a file that points to a git directory.
	maxText = 1 << 16
)

// named holds the paths that the user's own git configuration and hooks refer to, whether or not they exist yet.
type named struct {
	// trees has the reason why a whole subtree is guarded, and files why a single path is.
	trees, files map[string]string
	// ways holds the links and directories on the way to a guarded path.
	ways map[string]bool
	// user is the configuration that holds for every repository.
	user []setting
	// settings holds each configuration file that has been read, and scanned each script with its work tree.
	settings map[string][]setting
	scanned  map[[2]string]bool
}

func newNamed() named {
	return named{trees: map[string]string{}, files: map[string]string{}, ways: map[string]bool{},
		settings: map[string][]setting{}, scanned: map[[2]string]bool{}}
}

func (n *named) reason(key string, kind fs.FileMode) string {
	for dir := key; dir != "/"; dir = path.Dir(dir) {
		// A sample is the one file that git never runs.
		if reason := n.trees[dir]; reason != "" && (!strings.HasSuffix(key, ".sample") || path.Base(path.Dir(dir)) != dotGit) {
			return reason
		}
	}
	if reason := n.files[key]; reason != "" {
		return reason
	}
	if n.ways[key] && !kind.IsDir() {
		return "git reaches its hooks or settings through it"
	}
	return ""
}

// resolve is filepath.EvalSymlinks for an absolute path that need not exist. It guards each step.
func (n *named) resolve(name string) string {
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		n.ways[fold(next)] = n.ways[fold(next)] || len(rest) > 0
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		n.files[fold(next)] = "git reaches its hooks or settings through it"
		links++
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved
}

// from returns what name means in dir. It does not clean the path, because link/.. is not where the link is.
func from(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		return os.Getenv("HOME") + "/" + rest
	}
	if path.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

type setting struct{ key, value string }

var (
	includeKey = regexp.MustCompile(`^include(if\..*)?\.path$`)
	programKey = regexp.MustCompile(`^(alias|pager|hook)\.|\.(fsmonitor|editor|pager|askpass|gitproxy|[a-z]*command|cmd|clean|smudge|` +
		`process|textconv|driver|external|helper|program|difffilter|uploadpack|receivepack|packobjectshook|path)$`)
	shellWord = regexp.MustCompile("[^\\s;|&()<>=!\"'`{}]+")
	quoted    = regexp.MustCompile(`"[^"]+"|'[^']+'`)
	variable  = regexp.MustCompile(`^(\$\w+)?/`)
	script    = regexp.MustCompile(`\.(sh|bash|zsh|py|rb|pl|[cm]?js|awk|sed)$`)
)

// gitConfig lists settings with the user's own git, which alone knows their syntax. Listing runs nothing that they
// name. origins are the files that they came from.
func gitConfig(ctx context.Context, args ...string) (settings []setting, origins []string, err error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"config", "--list", "--null", "--show-origin", "--no-includes"}, args...)...)
	var complaint bytes.Buffer
	cmd.Dir, cmd.Stderr = "/", &complaint
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("cannot tell what git would run here: %s", cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	fields := strings.Split(string(out), "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		key, value, _ := strings.Cut(fields[i+1], "\n")
		settings = append(settings, setting{key, value})
		if file, ok := strings.CutPrefix(fields[i], "file:"); ok {
			origins = append(origins, from("/", file))
		}
	}
	return settings, origins, nil
}

// readUserSettings reads the system's configuration and the user's.
func (n *named) readUserSettings(ctx context.Context) error {
	settings, origins, err := gitConfig(ctx)
	if err != nil {
		return err
	}
	n.user = settings
	seen := map[string]bool{}
	for _, file := range origins {
		if !seen[file] {
			seen[file] = true
			more, err := n.readSettings(ctx, file)
			if err != nil {
				return err
			}
			n.user = append(n.user, more...)
		}
	}
	return nil
}

// readSettings guards a configuration file, and returns its settings with those of all that it includes under any
// condition.
func (n *named) readSettings(ctx context.Context, file string) ([]setting, error) {
	resolved := n.resolve(file)
	n.files[fold(resolved)] = "git reads it as configuration, which can name programs"
	if settings, known := n.settings[resolved]; known {
		return settings, nil
	}
	n.settings[resolved] = nil // ends a loop of includes
	if readText(resolved) == "" {
		return nil, nil
	}
	own, _, err := gitConfig(ctx, "--file", resolved)
	if err != nil {
		return nil, err
	}
	all := own
	for _, s := range own {
		if includeKey.MatchString(s.key) {
			dir, _ := path.Split(file)
			included, err := n.readSettings(ctx, from(dir, s.value))
			if err != nil {
				return nil, err
			}
			all = append(all, included...)
		}
	}
	n.settings[resolved] = all
	return all, nil
}

// apply guards what settings name for the work tree at top.
func (n *named) apply(settings []setting, top string) {
	for _, s := range settings {
		switch {
		case s.value == "" || includeKey.MatchString(s.key):
		case s.key == "core.hookspath":
			n.hooks(from(top, s.value), top)
		case s.key == "init.templatedir":
			n.trees[fold(n.resolve(from(top, s.value)))] = "git takes the hooks of new repositories from there"
		case programKey.MatchString(s.key):
			n.command(s, top)
		}
	}
}

// command guards each word of a setting's command line that is a file, or may come to be one.
func (n *named) command(s setting, top string) {
	for _, word := range append(words(s.value), s.value) {
		for _, name := range places(word, top) {
			info, err := os.Stat(name)
			// An alias's arguments are as likely to be any file of the project.
			file := err == nil && info.Mode().IsRegular() && (!strings.HasPrefix(s.key, "alias.") || isProgram(name))
			if file || err != nil && (strings.Contains(word, "/") || script.MatchString(word)) {
				n.program(name, top, "git runs it for the setting "+s.key)
			}
		}
	}
}

// hooks guards a directory of hooks, along with their link targets and the programs that they run.
func (n *named) hooks(dir, top string) {
	dir = n.resolve(dir)
	n.trees[fold(dir)] = "git runs its hooks from there"
	entries, _ := os.ReadDir(dir) // what cannot be read is not run
	for _, e := range entries {
		if !strings.HasSuffix(e.Name(), ".sample") {
			n.program(path.Join(dir, e.Name()), top, "the git hook "+e.Name()+" runs it")
		}
	}
}

// program guards a program and, if it is a script, the other programs that it names.
func (n *named) program(name, top, reason string) {
	resolved := n.resolve(name)
	n.files[fold(resolved)] = reason
	if n.scanned[[2]string{resolved, top}] {
		return
	}
	n.scanned[[2]string{resolved, top}] = true
	text := readText(resolved)
	if strings.ContainsRune(text, 0) {
		return
	}
	for _, word := range words(text) {
		for _, other := range places(word, top, path.Dir(name), path.Dir(resolved)) {
			if isProgram(other) {
				n.program(other, top, reason)
			}
		}
	}
}

// words splits shell text. What is in quotes counts both whole and in parts.
func words(text string) []string {
	all := shellWord.FindAllString(text, -1)
	for _, q := range quoted.FindAllString(text, -1) {
		all = append(all, q[1:len(q)-1])
	}
	return all
}

// places returns the paths that a word may stand for. A variable or a substitution at its start may be any of dirs.
func places(word string, dirs ...string) (names []string) {
	for _, dir := range dirs {
		names = append(names, from(dir, variable.ReplaceAllString(word, "")))
	}
	if path.IsAbs(word) {
		names = append(names, word)
	}
	return names
}

func isProgram(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular() && (info.Mode()&0o111 != 0 || script.MatchString(name))
}

func readText(name string) string { return localtree.ReadText(name, maxText) }
