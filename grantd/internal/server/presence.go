package server

import "sync"

// presence tracks in memory which runs are making calls, so that no call has to write that to the ledger.
type presence struct {
	mu    sync.Mutex
	calls map[string]int // counts calls under way, for each run that has made one since the last collect
}

func (p *presence) enter(run string) (leave func()) {
	p.add(run, 1)
	return func() { p.add(run, -1) }
}

func (p *presence) add(run string, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls == nil {
		p.calls = map[string]int{}
	}
	p.calls[run] += n
}

// collect returns the runs that have had a call under way since it was last called.
func (p *presence) collect() (runs []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for run, n := range p.calls {
		runs = append(runs, run)
		if n == 0 {
			delete(p.calls, run)
		}
	}
	return runs
}
