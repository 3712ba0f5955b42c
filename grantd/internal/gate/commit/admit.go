package commit

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	maxLinkTarget = 4095
	// maxLabel bounds versions, content types and reasons.
	maxLabel = 1024
)

var validSHA256 = regexp.MustCompile(`^[0-9a-f]{64}$`)

// admit refuses a request that is malformed or contradicts itself, and fills in its defaults.
func admit(req Request) (*cut, error) {
	if err := access.CheckCount(len(req.Changes), api.MaxChanges, "changes"); err != nil {
		return nil, err
	}
	if !access.ValidID.MatchString(req.ID) {
		return nil, &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("the cut's id %.70q is not 1 to 64 letters, digits, - and _", req.ID)}
	}
	run := req.Run
	req.Holder = cmp.Or(req.Holder, run.ID)
	c := &cut{Request: req, ws: run.Claims.Workspace}
	if run.Replay {
		c.Mode = modeReplay
		c.hold(reasonReplay)
	}
	if req.Partial {
		c.hold(reasonDepends)
	}
	bySlot := map[ledger.Slot]*change{}
	var inline int64
	for i, asked := range req.Changes {
		if err := run.CheckPath(asked.Path); err != nil {
			return nil, err
		}
		ch := &change{Change: asked, key: c.ws.Key(asked.Path)}
		if bySlot[ch.slot()] != nil {
			return nil, ch.failure(api.CodeInvalid, "the cut changes it twice", "")
		}
		if err := ch.normalize(); err != nil {
			return nil, ch.failure(api.CodeInvalid, err.Error(), "")
		}
		if ch.WriteID == "" {
			ch.WriteID = writeIDPrefix(run.ID, req.ID) + strconv.Itoa(i)
		}
		ch.outsideGrant = c.onlyHolds(ch) && !run.Rules.CheckCapture(run.ID, ch.Path).Allowed
		bySlot[ch.slot()] = ch
		c.changes = append(c.changes, ch)
		inline += ch.inlineSize()
	}
	c.body = objects.NewBody(req.Body, inline)
	return c, markEarly(c.changes, bySlot)
}

// writeIDPrefix starts the default write ids of a cut. It has the run's id, so that no run can pass another's object off
// as its own.
func writeIDPrefix(run, cut string) string { return run + "." + cut + "." }

// normalize checks a change on its own, and fills in its defaults.
func (c *change) normalize() error {
	if max(len(c.Base), len(c.ContentType), len(c.Hold)) > maxLabel {
		return fmt.Errorf("its base, content type or reason has more than %d bytes", maxLabel)
	}
	if c.Incomplete && (c.Hold == "" || c.Op != api.OpPut) {
		return errors.New("only a file that is to be held can be incomplete")
	}
	if _, _, ok := c.Attr.Owner.IDs(); !ok && c.Attr.Owner != "" || !c.Attr.Xattrs.Valid() {
		return errors.New("its owner or its extended attributes are malformed, or too large")
	}
	if c.isDir() {
		c.Base = ""
	}
	if c.Hold == "" && held.IsRunVersion(c.Base) {
		c.Hold = reasonOnHeld
	}
	switch c.Op {
	case api.OpPut:
		c.defaultAttr(api.TypeFile, 0o644)
		return c.checkContent()
	case api.OpMkdir:
		c.defaultAttr(api.TypeDir, 0o755)
		if c.Attr.Type() != api.TypeDir {
			return fmt.Errorf("the mode %#o is not a directory's", c.Attr.Mode)
		}
	case api.OpDelete, api.OpRmdir:
	default:
		return fmt.Errorf("%.20q is no kind of change", c.Op)
	}
	if len(c.Content) > 0 || c.Target != "" {
		return fmt.Errorf("%s takes no content", c.Op)
	}
	return nil
}

func (c *change) defaultAttr(kind, perm uint32) {
	if c.Attr == (api.Attr{}) {
		c.Attr.Mtime = time.Now().UnixNano()
	}
	if c.Attr.Mode == 0 {
		c.Attr.Mode = perm
	}
	if c.Attr.Type() == 0 {
		c.Attr.Mode |= kind
	}
}

func (c *change) checkContent() error {
	switch kind := c.Attr.Mode &^ 0o7777; {
	case kind != api.TypeFile && kind != api.TypeSymlink:
		return fmt.Errorf("the mode %#o is neither a file's nor a link's", c.Attr.Mode)
	case kind == api.TypeFile && c.Target != "":
		return errors.New("only a link has a target")
	case kind == api.TypeSymlink && (c.Target == "" || len(c.Target) > maxLinkTarget || strings.Contains(c.Target, "\x00") || len(c.Content) > 0):
		return fmt.Errorf("a link has a target of 1 to %d bytes without NUL, and no other content", maxLinkTarget)
	case c.SHA256 != "" && !validSHA256.MatchString(c.SHA256):
		return errors.New("its SHA-256 is not 64 lower-case hex digits")
	}
	if c.ContentType != "" {
		_, _, err := mime.ParseMediaType(c.ContentType)
		if err != nil || strings.ContainsFunc(c.ContentType, func(r rune) bool { return r < ' ' || r > '~' }) {
			return fmt.Errorf("%q is not a media type", c.ContentType)
		}
	}
	var size int64
	for _, p := range c.Content {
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

// markEarly finds the removals that make way for a creation.
func markEarly(changes []*change, bySlot map[ledger.Slot]*change) error {
	for _, ch := range changes {
		for dir := range ch.dirs() {
			switch file := bySlot[ledger.Slot{Path: dir}]; {
			case file == nil:
			case ch.isRemoval():
				ch.early = ch.early || file.Op == api.OpPut
			case file.Op == api.OpDelete:
				file.early = true
			default:
				return file.failure(api.CodeInvalid, "the cut makes it both a file and a directory", "")
			}
		}
	}
	return nil
}
