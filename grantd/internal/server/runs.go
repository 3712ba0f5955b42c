package server

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// runAPI shows runs, and takes in what their nodes report.
type runAPI struct {
	commits *commit.Committer
	ledger  *ledger.Ledger
	log     *slog.Logger
	records *records.Records
	runs    *runStore
}

func (a *runAPI) show(c *call) error {
	r, err := a.runs.find(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	return c.reply(r.Run)
}

func (a *runAPI) list(c *call) error {
	filter, err := c.runFilter()
	if err != nil {
		return err
	}
	runs, err := a.ledger.Runs(c.ctx, c.viewer(), filter)
	if err != nil {
		return err
	}
	return c.reply(runs)
}

func (c *call) runFilter() (f api.RunFilter, err error) {
	query := c.r.URL.Query()
	for name, text := range f.Texts() {
		*text = query.Get(name)
	}
	for name, moment := range f.Times() {
		if text := query.Get(name); text != "" && (moment.UnmarshalText([]byte(text)) != nil || !time.Unix(0, moment.UnixNano()).Equal(*moment)) {
			return f, api.Errorf(api.CodeInvalid, "%s must be a time of this age, such as 2030-01-31T09:00:00Z, not %.40q", name, text)
		}
	}
	if !slices.Contains([]api.RunState{"", api.StateRunning, api.StateFinished, api.StateLost, api.StateRefused}, f.State) {
		return f, api.Errorf(api.CodeInvalid, "a run's state is running, finished, lost or refused, not %.40q", f.State)
	}
	if !slices.Contains([]api.Review{"", api.ReviewHeld, api.ReviewApplied, api.ReviewDiscarded, api.ReviewResumed}, f.Review) {
		return f, api.Errorf(api.CodeInvalid, "a run's review is held, applied, discarded or resumed, not %.40q", f.Review)
	}
	if f.Grant != "" && !refPattern.MatchString(f.Grant) {
		return f, api.Errorf(api.CodeInvalid, "%.40q is not a grant's id, or the start of one", f.Grant)
	}
	if len(strings.Fields(f.Text)) > api.MaxSearchWords || len(f.Text) > maxReason || strings.ContainsRune(f.Text, 0) || !utf8.ValidString(f.Text) {
		return f, api.Errorf(api.CodeInvalid, "a search can have at most %d words, and %d bytes of text", api.MaxSearchWords, maxReason)
	}
	f.Notable, err = c.flag("notable")
	if err != nil {
		return f, err
	}
	f.Limit, err = c.limit()
	return f, err
}

func (a *runAPI) events(c *call) error {
	node, nodeErr := c.number("after_node")
	own, ownErr := c.number("after_grantd")
	r, err := a.runs.find(c, c.r.PathValue("run"))
	if err := cmp.Or(nodeErr, ownErr, err); err != nil {
		return err
	}
	after := api.LogPosition{Node: int64(node), Grantd: int64(own)}
	return stream(c, func(send func(receipt.Event) error) error { return a.ledger.EventsAfter(c.ctx, r.ID, after, send) })
}

func (a *runAPI) report(c *call, r *run) error {
	return exchange(c, maxBatch, func(events []receipt.Event) (struct{}, error) {
		for _, e := range events {
			if !receipt.Node.CanWitness(e.Kind) {
				return struct{}{}, api.Errorf(api.CodeInvalid, "a node cannot report an event of the kind %.40q", e.Kind)
			}
		}
		err := a.ledger.Report(c.ctx, r.record.ID, events)
		if errors.Is(err, ledger.ErrCondition) {
			err = api.WithHint(api.Errorf(api.CodeConflict, "the events would leave a gap in the log of run %s", r.record.ID), "send them again from the first")
		}
		return struct{}{}, err
	})
}

func (a *runAPI) finish(c *call, r *run) error {
	return exchange(c, maxRequest, func(exit receipt.Exit) (struct{}, error) {
		if exit.Stop == receipt.Crashed {
			if err := a.commits.LogMissedHolds(c.ctx, r.gate); err != nil {
				a.log.Warn("a run's log may lack some of what it holds", "run", r.record.ID, "error", err)
			}
		}
		err := a.ledger.FinishRun(c.ctx, r.record.ID, exit, time.Now())
		if err == nil {
			a.log.Info("finished a run", "run", r.record.ID, "status", exit.Status())
		}
		return struct{}{}, err
	})
}

func token(c *call, r *run) error { return c.reply(api.Minted{Token: r.Token}) }
