package staging

// A cut costs memory for each of its paths, here and in grantd. So a run that changes many is cut early, and waits when it
// gets ahead of publishing. It does not wait for a cut that is failing, which could take as long as an outage.

// backlog is the state of that. Area.mu guards it.
type backlog struct {
	due chan struct{}
	// left counts the paths that the last cut could not take.
	left    int
	failing bool
}

// CutDue receives when Options.CutAt paths are waiting for a cut.
func (a *Area) CutDue() <-chan struct{} { return a.backlog.due }

// Behind reports whether a change to another path should wait for the pending cut.
func (a *Area) Behind() bool {
	a.mu.Lock()
	defer a.unlock()
	return a.pending != nil && !a.backlog.failing && a.hasFullCut()
}

// SetFailing says whether the latest attempt to publish has failed.
func (a *Area) SetFailing(failing bool) {
	a.mu.Lock()
	defer a.unlock()
	a.backlog.failing = failing
}

func (a *Area) hasFullCut() bool {
	return a.opts.CutAt > 0 && len(a.changed)-a.backlog.left >= a.opts.CutAt
}

func (a *Area) noteChanged(s *slot) {
	a.changed[s.Path] = s
	if a.hasFullCut() {
		select {
		case a.backlog.due <- struct{}{}:
		default:
		}
	}
}

// resetBacklog follows the choice of a cut.
func (a *Area) resetBacklog() {
	a.backlog.left = len(a.changed)
	select {
	case <-a.backlog.due:
	default:
	}
}
