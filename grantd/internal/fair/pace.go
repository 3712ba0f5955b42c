package fair

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A step is about the work of a small call, of a request to the store, or of moving StepBytes. A tenant can take
	// freeSteps a second, in bursts of up to freeBurst, however busy the cores are.
	freeSteps, freeBurst = 100, 32
	// StepBytes is how many bytes count as a step.
	StepBytes = 1 << 20
	// recheck is how soon a tenant that has to wait looks at the cores again.
	recheck = time.Millisecond
)

// Pacer shares out the processor. Go runs goroutines in the order in which they wake, so each step of a quiet tenant would
// wait behind all that a flood has made runnable. While there are several tenants, one that is busy therefore takes its
// next step only when few goroutines wait for a core.
type Pacer struct {
	// congested reports whether goroutines are queueing for the cores.
	congested func() bool

	mu      sync.Mutex
	tenants map[Tenant]*pace
}

// pace is the state of a tenant with calls under way.
type pace struct {
	*Pacer
	calls int
	free  *rate.Limiter
	// first is held by the one step that watches the cores.
	first chan struct{}
}

type paceKey struct{}

// NewPacer returns a pacer with no tenants.
func NewPacer() *Pacer {
	cores := uint64(runtime.GOMAXPROCS(0))
	return &Pacer{tenants: map[Tenant]*pace{}, congested: func() bool {
		runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
		metrics.Read(runnable)
		return runnable[0].Value.Uint64() >= cores
	}}
}

// Enter notes a call of the tenant of ctx until leave, and returns the context under which Step paces it.
func (p *Pacer) Enter(ctx context.Context) (_ context.Context, leave func()) {
	t := Of(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.tenants[t]
	if own == nil {
		own = &pace{Pacer: p, free: rate.NewLimiter(freeSteps, freeBurst), first: make(chan struct{}, 1)}
		p.tenants[t] = own
	}
	own.calls++
	return context.WithValue(ctx, paceKey{}, own), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		own.calls--
		if own.calls == 0 {
			delete(p.tenants, t)
		}
	}
}

func (p *Pacer) shared() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.tenants) > 1
}

// Step waits until the call that ctx belongs to may begin work of that many steps.
func Step(ctx context.Context, steps int) error {
	own, ok := ctx.Value(paceKey{}).(*pace)
	if !ok || steps == 0 || Of(ctx).Common || !own.shared() {
		return nil
	}
	select {
	case own.first <- struct{}{}:
		defer func() { <-own.first }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for !own.free.AllowN(time.Now(), min(steps, freeBurst)) && own.congested() && ctx.Err() == nil {
		time.Sleep(recheck)
	}
	return ctx.Err()
}
