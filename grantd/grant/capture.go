package grant

import (
	"path"
	"regexp"
	"slices"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// A capture can hold a copy of anything that its run could read. So allow patterns alone do not show it: the grant must
// also read all that the run could, or name the capture. Only grantd knows what a run could read.

// captureName finds the first capture in a key or a pattern.
var captureName = regexp.MustCompile(`(?:^|/)` + CaptureDir + `/([0-9a-f]{20})(?:/|$)`)

// captureOf returns the run in whose capture a path or a pattern lies, and that capture's directory. run is "" if there is
// none, and dir if the workspace begins inside it.
func (w Workspace) captureOf(path string) (run, dir string) {
	key := w.Key(path)
	at := captureName.FindStringSubmatchIndex(key)
	if at == nil {
		return "", ""
	}
	start := len(w.Key(""))
	return key[at[2]:at[3]], key[start:max(start, at[3])]
}

// InCapture reports whether a path lies in some run's capture.
func (w Workspace) InCapture(path string) bool {
	run, _ := w.captureOf(path)
	return run != ""
}

// CapturePath returns the directory of a run's capture under the grant.
func (c *Claims) CapturePath(run string) string { return path.Join(c.Outputs, CaptureDir, run) }

// NamedCaptures returns the runs whose captures the grant's allow patterns, or its workspace, spell out.
func (c *Claims) NamedCaptures() (runs []string) {
	for _, pattern := range c.Allow {
		if run, _ := c.Workspace.captureOf(pattern); run != "" {
			runs = union(runs, run)
		}
	}
	return runs
}

// ReadsAllOf reports whether the grant's patterns show every object that those of other do, in whichever workspaces of
// one bucket the two are. It reports false if they are too complex to compare.
func (c *Claims) ReadsAllOf(other *Claims) bool {
	if c.Workspace.Bucket != other.Workspace.Bucket {
		return false
	}
	allow, deny := other.Workspace.keyPatterns(other.Allow), other.Workspace.keyPatterns(other.Deny)
	hides := missing(c.Workspace.keyPatterns(c.Deny), deny)
	for _, pattern := range slices.Clone(hides) {
		hides = union(hides, norm.NFC.String(pattern), norm.NFD.String(pattern))
	}
	compare := newComparison()
	return compare.beyond(allow, c.Workspace.keyPatterns(c.Allow), deny) == "" && compare.find(deny, allow, hides) == "" &&
		compare.historyBeyond(allow, deny, other.keyHistory(), c.keyHistory()) == "" && compare.err == nil
}

func (c *Claims) keyHistory() hiddenHistory { return c.hiddenHistory().each(c.Workspace.keyPatterns) }

// keyPatterns returns patterns of the workspace as they apply to the whole bucket.
func (w Workspace) keyPatterns(patterns []string) []string {
	root, whole := glob.Escape(w.Key("")), make([]string, len(patterns))
	for i, pattern := range patterns {
		whole[i] = root + pattern
	}
	return whole
}

// Reader returns claims that read all that the ceiling lets a grant read in a bucket.
func (l *Ceiling) Reader(bucket string) *Claims {
	w := Workspace{Bucket: bucket}
	reader := l.over(w, time.Time{}).Claims
	reader.Workspace = w
	return reader
}

// WithCaptures returns rules that hide the captures of the runs for which sees reports false.
func (r *Rules) WithCaptures(sees func(run string) bool) *Rules {
	narrowed := *r
	narrowed.seesCapture = sees
	return &narrowed
}

// hiddenCapture returns the refusal of a path that lies in a hidden capture.
func (r *Rules) hiddenCapture(m glob.Match, path string) (_ Decision, hidden bool) {
	if r.seesCapture == nil || !m.Has(captured) {
		return Decision{}, false
	}
	run, dir := r.workspace.captureOf(path)
	return refuse(WiderCapture, dir), run != "" && !r.seesCapture(run)
}
