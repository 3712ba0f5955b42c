package gate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	maxLinkTarget = 4095
	// maxLabel bounds versions, content types and reasons.
	maxLabel = 1024
)

var (
	// Ids end up in keys and headers.
	validID     = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	validSHA256 = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// newCommit refuses a cut that is malformed or contradicts itself.
func (g *Gate) newCommit(run *Run, cut *api.Cut, body io.Reader) (*commit, error) {
	if err := checkCount(len(cut.Changes), api.MaxChanges, "changes"); err != nil {
		return nil, err
	}
	if !validID.MatchString(cut.ID) {
		return nil, &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("the cut's id %.70q is not 1 to 64 letters, digits, - and _", cut.ID)}
	}
	c := &commit{
		g: g, run: run, ws: run.Claims.Workspace, cut: cut.ID, holder: run.ID,
		files: map[string]*step{}, sender: &inflow{r: body},
	}
	dirs := map[string]*step{}
	for i, change := range cut.Changes {
		if err := checkPath(run, change.Path); err != nil {
			return nil, err
		}
		s := &step{Change: change, id: run.ID + "." + cut.ID + "." + strconv.Itoa(i), key: c.ws.Key(change.Path), expect: change.Base}
		kind := c.files
		if s.isDir() {
			kind = dirs
		}
		if kind[s.Path] != nil {
			return nil, s.invalid(errors.New("the cut changes it twice"))
		}
		if err := s.normalize(); err != nil {
			return nil, s.invalid(err)
		}
		if cut.Capture {
			s.capture = path.Join(run.Claims.Outputs, grant.CaptureDir)
		}
		if s.Hold == "" && isHeld(s.Base) {
			s.Hold = reasonOnHeld
		}
		kind[s.Path], c.steps = s, append(c.steps, s)
		c.sender.left += s.inlineSize()
	}
	return c, c.findTrades()
}

func (s *step) invalid(cause error) error {
	return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("cannot %s %q: %v", s.verb(), s.Path, cause)}
}

// normalize checks a change on its own, and fills in its defaults.
func (s *step) normalize() error {
	if max(len(s.Base), len(s.ContentType), len(s.Hold)) > maxLabel {
		return fmt.Errorf("its base, content type or reason has more than %d bytes", maxLabel)
	}
	if s.lost = s.Incomplete; s.lost && (s.Hold == "" || s.Op != api.OpPut) {
		return errors.New("only a file that is to be held can be incomplete")
	}
	switch s.Op {
	case api.OpPut:
		s.defaultAttr(api.TypeFile, 0o644)
		return s.checkContent()
	case api.OpMkdir:
		if s.defaultAttr(api.TypeDir, 0o755); s.Attr.Type() != api.TypeDir {
			return fmt.Errorf("the mode %#o is not a directory's", s.Attr.Mode)
		}
	case api.OpDelete, api.OpRmdir:
	default:
		return fmt.Errorf("%.20q is no kind of change", s.Op)
	}
	if len(s.Content) > 0 || s.Target != "" {
		return fmt.Errorf("%s takes no content", s.Op)
	}
	if s.isDir() {
		s.Base, s.expect = "", ""
	}
	return nil
}

func (s *step) defaultAttr(kind, perm uint32) {
	if s.Attr == (api.Attr{}) {
		s.Attr.Mtime = time.Now().UnixNano()
	}
	if s.Attr.Mode == 0 {
		s.Attr.Mode = perm
	}
	if s.Attr.Type() == 0 {
		s.Attr.Mode |= kind
	}
}

func (s *step) checkContent() error {
	switch kind := s.Attr.Mode &^ 0o7777; {
	case kind != api.TypeFile && kind != api.TypeSymlink:
		return fmt.Errorf("the mode %#o is neither a file's nor a link's", s.Attr.Mode)
	case kind == api.TypeFile && s.Target != "":
		return errors.New("only a link has a target")
	case kind == api.TypeSymlink && (s.Target == "" || len(s.Target) > maxLinkTarget || strings.Contains(s.Target, "\x00") || len(s.Content) > 0):
		return fmt.Errorf("a link has a target of 1 to %d bytes without NUL, and no other content", maxLinkTarget)
	case s.SHA256 != "" && !validSHA256.MatchString(s.SHA256):
		return errors.New("its SHA-256 is not 64 lower-case hex digits")
	}
	if s.ContentType != "" {
		_, _, err := mime.ParseMediaType(s.ContentType)
		if err != nil || strings.ContainsFunc(s.ContentType, func(r rune) bool { return r < ' ' || r > '~' }) {
			return fmt.Errorf("%q is not a media type", s.ContentType)
		}
	}
	var size int64
	for _, p := range s.Content {
		if p.Size < 0 || p.Size > api.MaxFileSize-size {
			return fmt.Errorf("its size is negative or more than %d GiB", api.MaxFileSize>>30)
		}
		if from := p.From; from != nil && (p.Zero || from.Offset < 0 || from.Version == "" || len(from.Version) > maxLabel) {
			return errors.New("a piece of stored bytes needs a version and an offset that is not negative")
		}
		size += p.Size
	}
	return nil
}

// findTrades marks the removals that make way for a creation: a file for a directory, or a directory for a file.
func (c *commit) findTrades() error {
	for _, s := range c.steps {
		for dir := range s.needsAsDirs() {
			switch file := c.files[dir]; {
			case file == nil:
			case s.isRemoval():
				s.early = s.early || file.Op == api.OpPut
			case file.Op == api.OpDelete:
				file.early = true
			default:
				return file.invalid(errors.New("the cut makes it both a file and a directory"))
			}
		}
	}
	return nil
}

// needsAsDirs yields the paths that are directories, before a removal or after a creation.
func (s *step) needsAsDirs() iter.Seq[string] {
	if s.isDir() {
		return dirsAbove(s.Path + "/")
	}
	return dirsAbove(s.Path)
}

// dirsAbove yields what comes before each slash in name, longest first.
func dirsAbove(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := strings.LastIndexByte(name, '/'); i > 0 && yield(name[:i]); {
			i = strings.LastIndexByte(name[:i], '/')
		}
	}
}

func (s *step) inlineSize() (size int64) {
	for _, p := range s.Content {
		if p.Inline() {
			size += p.Size
		}
	}
	return size
}

// sources returns the versions that the step takes bytes from, each once.
func (s *step) sources() []api.Source {
	var sources []api.Source
	seen := map[api.Source]bool{}
	for _, p := range s.Content {
		if src := sourceOf(p); p.From != nil && !seen[src] {
			seen[src], sources = true, append(sources, src)
		}
	}
	return sources
}

func sourceOf(p api.Piece) api.Source {
	if p.From == nil {
		return api.Source{}
	}
	return api.Source{Path: p.From.Path, Version: p.From.Version}
}

// authorize refuses the cut if the grant forbids any of it. It does not look at the bucket, so a refusal tells nothing
// of what is there.
func (c *commit) authorize(ctx context.Context, capture bool) error {
	var accesses []access
	for _, s := range c.steps {
		switch {
		case capture && s.Hold != "" && c.run.Claims.Capture && s.Base == "":
			// This is a captured file that has nowhere to go. It is only held, and applying it takes authority.
			s.stray = !c.run.Rules.CheckCapture(c.run.ID, s.Path).Allowed
		case capture:
			accesses = append(accesses, access{Action: grant.Write, Path: s.Path, Capture: true})
			if s.Base != "" {
				accesses = append(accesses, access{Action: grant.Read, Path: s.Path, Version: s.Base})
			}
		default:
			accesses = append(accesses, s.accesses()...)
		}
		for _, src := range s.sources() {
			accesses = append(accesses, access{Action: grant.Read, Path: src.Path, Version: src.Version})
		}
	}
	if err := c.g.allow(ctx, c.run, accesses); err != nil {
		return err
	}
	return c.refuseScratch()
}

// accesses returns what a change to the workspace needs. Naming a base takes the right to read it, or the outcome would
// confirm a guess at an unseen file's digest.
func (s *step) accesses() []access {
	needs := []access{{Action: grant.Write, Path: s.Path}}
	if s.Attr.Type() == api.TypeSymlink && s.Op == api.OpPut {
		needs[0].Action = grant.Symlink
	}
	if s.Base != "" {
		needs = append(needs, access{Action: grant.Change, Path: s.Path, Version: s.Base})
	}
	return needs
}

func (c *commit) refuseScratch() error {
	for _, s := range c.steps {
		if s.capture == "" && s.Hold == "" && c.run.Rules.Scratch(s.Path) {
			return &api.Error{
				Code:    api.CodeDenied,
				Message: fmt.Sprintf("cannot %s %q: it is a scratch path of grant %s, and never published", s.verb(), s.Path, c.run.Claims.ShortID()),
				Hint:    "use another path, or mint without that --scratch pattern",
			}
		}
	}
	return nil
}

// allow is check for a request that is refused whole.
func (g *Gate) allow(ctx context.Context, run *Run, accesses []access) error {
	refusals, err := g.check(ctx, run, accesses)
	if err != nil {
		return err
	}
	for _, refused := range refusals {
		if refused == nil {
			continue
		}
		if refused.Code == api.CodeNotFound {
			refused.Code = api.CodeDenied
		}
		return refused
	}
	return nil
}
