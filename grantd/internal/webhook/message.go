package webhook

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// messageVersion is the version of the JSON format.
	messageVersion = 1
	// maxSlackText is in characters. Escaping makes at most five of each, and Slack refuses a block of over 3,000.
	maxSlackText = 600
)

// message is the JSON format, laid out as Standard Webhooks recommends.
type message struct {
	Version   int            `json:"version"`
	Type      api.UpdateKind `json:"type"`
	Timestamp time.Time      `json:"timestamp"`
	Data      subject        `json:"data"`
}

type subject struct {
	Request *api.ScopeRequest `json:"request,omitempty"`
	Run     *api.Run          `json:"run,omitempty"`
	Grant   *api.Grant        `json:"grant,omitempty"`
}

// subjectOf leaves out of a run what may quote a file or name one: its command, and why it holds changes.
func subjectOf(u api.Update) subject {
	s := subject{Request: u.Request, Grant: u.Grant}
	if u.Run != nil {
		s.Run = new(*u.Run)
		s.Run.Command, s.Run.Setting, s.Run.Holding = nil, nil, ""
	}
	return s
}

func (s subject) user() string {
	switch {
	case s.Request != nil:
		return s.Request.User
	case s.Run != nil:
		return s.Run.User
	}
	return s.Grant.Claims.User
}

// body returns the message about an update.
func (f Format) body(u api.Update) ([]byte, error) {
	if f == Slack {
		return json.Marshal(slackMessageOf(u))
	}
	return json.Marshal(message{messageVersion, u.Kind, u.Time, subjectOf(u)})
}

// slackMessage is for Slack's incoming hooks. Slack looks for markup, links and mentions in Text, so that has only
// grantd's own words. Whatever someone else chose is in blocks of plain text.
type slackMessage struct {
	Text   string       `json:"text"`
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func slackMessageOf(u api.Update) slackMessage {
	headline, lines := describe(u)
	m := slackMessage{Text: headline}
	for _, line := range append([]string{headline}, lines...) {
		text := slackEscapes.Replace(report.Clip(report.Safe(line), maxSlackText))
		m.Blocks = append(m.Blocks, slackBlock{"section", slackText{Type: "plain_text", Text: text}})
	}
	return m
}

// describe puts an update in words. The headline has nothing that an agent or a user chose.
func describe(u api.Update) (headline string, lines []string) {
	who := func(agent, user string, workspace fmt.Stringer) string {
		return fmt.Sprintf("Agent %s, for %s, in %s", agent, user, workspace)
	}
	if q := u.Request; q != nil {
		return fmt.Sprintf("Request %s waits for an answer until %s", report.ShortID(q.ID), q.Deadline.UTC().Format("Jan 2 15:04 MST")), []string{
			who(q.Agent, q.User, q.Workspace), "It asks for: " + report.Scope(q.Scope), fmt.Sprintf("It says: %q", q.Reason),
			"See all that it asks for with: grantfs requests ls",
		}
	}
	if g := u.Grant; g != nil {
		c := g.Claims
		return fmt.Sprintf("Grant %s has spent %v of its budget of %v", c.ShortID(), g.Spent, c.Budget), []string{who(c.Agent, c.User, c.Workspace)}
	}
	r, id := u.Run, report.ShortID(u.Run.ID)
	headline, lines = fmt.Sprintf("Run %s holds changes for review", id), []string{who(r.Agent, r.User, r.Workspace)}
	if u.Kind == api.UpdateEnded {
		headline, lines = fmt.Sprintf("Run %s has ended", id), append(lines, "Status: "+report.Status(*r))
	}
	if r.Review == api.ReviewHeld {
		lines = append(lines, "Its changes wait for review: grantfs runs show "+id)
	}
	return headline, lines
}
