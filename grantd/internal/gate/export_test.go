package gate

import "time"

// Together calls start n times, and puts the n changes that it has written in one cut, whenever they arrive.
func (g *Gate) Together(run *Run, n int, start func(i int)) {
	sh, w := &g.writes.sharing, writer{run.ID, run.Claims}
	p := &party{done: make(chan struct{})}
	defer close(p.done)
	sh.mu.Lock()
	sh.gathering[w] = p
	for i := range n {
		for start(i); len(p.sharers) == i; sh.mu.Lock() {
			sh.mu.Unlock()
			time.Sleep(time.Millisecond)
		}
	}
	delete(sh.gathering, w)
	sh.mu.Unlock()
	g.commitShared(p.sharers)
}

// AwaitLockers returns once n callers hold keys or wait for them.
func (g *Gate) AwaitLockers(n int) {
	for keys, lockers := &g.writes.keys, 0; lockers < n; time.Sleep(time.Millisecond) {
		keys.mu.Lock()
		lockers = len(keys.turns)
		keys.mu.Unlock()
	}
}
