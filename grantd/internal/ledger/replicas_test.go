package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// pair is two replicas. On SQLite, which is not shared, they are the same.
type pair struct {
	*fixture
	other *fixture
}

func openPair(t testing.TB) pair {
	f := open(t)
	if !f.db.shared {
		return pair{f, f}
	}
	return pair{f, openAt(t, f.path)}
}

// race calls f n times at once, on each replica in turn, and returns how often it succeeded. Only refusals are expected.
func (p pair) race(n int, f func(l *Ledger, i int) error) (succeeded int) {
	p.t.Helper()
	failures := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { failures[i] = f([]*Ledger{p.Ledger, p.other.Ledger}[i%2], i) })
	}
	wg.Wait()
	for _, err := range failures {
		_, poor := errors.AsType[*OverBudget](err)
		_, hasty := errors.AsType[*OverRate](err)
		if err == nil {
			succeeded++
		} else if !poor && !hasty && !errors.Is(err, ErrCondition) {
			p.t.Fatal(err)
		}
	}
	return succeeded
}

func TestRacingWritersKeepEveryLimit(t *testing.T) {
	p, ctx, now := openPair(t), t.Context(), time.Now()
	const n, most = 40, 7
	expect := func(what string, got, want int) {
		t.Helper()
		if got != want {
			t.Errorf("%s: got %d, want %d", what, got, want)
		}
	}
	hasty := p.grant("b")
	hasty.Rate = most
	run := p.run(hasty, 1)
	expect("calls within a rate", p.race(n, func(l *Ledger, _ int) error {
		_, err := l.Calls.Reserve(ctx, run, hasty, costing(0), now)
		return err
	}), most)

	rich := p.grant("c")
	rich.Budget, rich.Rate = 10*most, n
	expect("calls within a budget", p.race(n, func(l *Ledger, _ int) error {
		r, err := l.Calls.Reserve(ctx, run, rich, costing(10), now)
		if err != nil {
			return err
		}
		return l.Calls.Settle(ctx, r, costing(10))
	}), most)

	expect("secrets", p.race(n, func(l *Ledger, i int) error {
		return l.Secrets.Set(ctx, Secret{Secret: api.Secret{SecretRef: api.SecretRef{Name: fmt.Sprint(i)}}}, most)
	}), most)

	record, err := p.Run(ctx, run)
	check(t, err)
	p.race(n, func(l *Ledger, _ int) error {
		return l.Requests.Add(ctx, record, api.AskRequest{ID: api.NewID(), Wait: grant.Duration(time.Hour)}, most, now)
	})
	requests, err := p.Requests.List(ctx, Viewer{All: true}, false, n, now)
	check(t, err)
	expect("pending requests", len(requests), most)

	expect("amendments of one token", p.race(n, func(l *Ledger, i int) error {
		return l.Amend(ctx, &Amendment{Claims: hasty, Old: "token of b", New: fmt.Sprint(i)})
	}), 1)

	p.race(n, func(l *Ledger, _ int) error { return l.Keys.Ensure(ctx) })
	p.race(most, func(l *Ledger, _ int) error { return l.Keys.Rotate(ctx) })
	keys, err := p.Keys.List(ctx)
	check(t, err)
	expect("keys", len(keys), 1+most)
	expect("keys that can sign", len(slices.DeleteFunc(keys, func(k Key) bool { return k.Private == nil })), 1)
}

func TestRacingWritersNumberALogWithNoGap(t *testing.T) {
	p, ctx := openPair(t), t.Context()
	run := p.run(p.grant("a"), 1)
	const n = 60
	p.race(n, func(l *Ledger, i int) error {
		events := []receipt.Event{{Kind: receipt.Published, Path: fmt.Sprint(i)}, {Kind: receipt.Refused, Path: "same"}}
		if i%3 == 0 {
			return errors.Join(l.Record(ctx, run, &CutRecord{Events: events}), l.FinishRun(ctx, run, receipt.Exit{}, time.Now()))
		}
		return errors.Join(l.Append(ctx, run, events), l.Report(ctx, run, []receipt.Event{{Seq: 1, Kind: receipt.Read}}))
	})
	draft, err := p.Receipts.Draft(ctx, run)
	check(t, err)
	r, err := draft.Load()
	check(t, err)
	last, counted := map[receipt.Witness]int64{}, map[receipt.Kind]int64{}
	for _, e := range r.Events {
		last[e.Witness]++
		if e.Seq != last[e.Witness] {
			t.Fatalf("event %d of %s has the number %d", last[e.Witness], e.Witness, e.Seq)
		}
		counted[e.Kind] += 1 + e.Repeats
	}
	if counted[receipt.Published] != n || counted[receipt.Refused] != n || counted[receipt.Read] != 1 {
		t.Errorf("the log counts %v", counted)
	}
}

func TestAReceiptThatIsUpToDateLacksNothing(t *testing.T) {
	p, ctx := openPair(t), t.Context()
	c := p.grant("a")
	for range 20 {
		run := p.run(c, 1)
		var draft *receipt.Stream
		p.race(5, func(l *Ledger, i int) (err error) {
			switch i {
			case 0:
				err = l.FinishRun(ctx, run, receipt.Exit{}, time.Now())
				if err == nil {
					draft, err = l.Receipts.Draft(ctx, run)
				}
				return err
			case 1, 2:
				return l.Append(ctx, run, make([]receipt.Event, batchSize))
			}
			return l.StartRun(ctx, NewRun{ID: api.NewID(), Claims: c, Info: api.RunInfo{Follows: receipt.Link{Run: run}}}, time.Now())
		})
		sealed, err := draft.Load()
		check(t, err)
		check(t, p.Receipts.Sealed(ctx, run, sealed.Edition))
		edition, err := p.Receipts.Edition(ctx, run)
		check(t, err)
		if edition != 0 && (len(sealed.Events) != 2*batchSize || len(sealed.Later) != 2) {
			t.Fatalf("no new edition is due, and the last has %d events and %d later runs", len(sealed.Events), len(sealed.Later))
		}
	}
}

func TestAFollowerSkipsNoNotice(t *testing.T) {
	p := openPair(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c := p.grant("a")
	reader, err := p.Run(ctx, p.run(c, 1))
	check(t, err)
	news, stop := p.Follow(c)
	defer stop()
	const n = 100
	var writers errgroup.Group
	for i := range n {
		run := p.run(c, 1)
		writers.Go(func() error { return p.other.Record(ctx, run, &CutRecord{Changed: []string{fmt.Sprint(i)}}) })
	}
	for seen, seq := 0, int64(0); seen < n; {
		notices, next, err := p.Notices(ctx, reader, seq)
		if err != nil {
			t.Fatalf("after %d of %d notices: %v", seen, n, err)
		}
		seen, seq = seen+len(notices), next
		if len(notices) == 0 {
			select {
			case <-news:
			case <-ctx.Done():
			}
		}
	}
	check(t, writers.Wait())
}

func TestANoticeWakesOnlyWhomItConcerns(t *testing.T) {
	f := openAt(t, sqliteFile(t))
	in := func(prefix string) *grant.Claims {
		return &grant.Claims{ID: prefix, Chain: []string{"root"}, Workspace: grant.Workspace{Bucket: "data", Prefix: prefix}}
	}
	for prefix, woken := range map[string]bool{"": true, "a": true, "a/b": true, "ab": false, "c": false} {
		news, stop := f.Follow(in(prefix))
		f.followers.notify([]Notice{{Kind: api.NoticeChanged, subject: "data", Prefix: "a/"}, {Kind: api.NoticeRevoked, subject: "other"}})
		if len(news) == 1 != woken {
			t.Errorf("a run in %q: want woken to be %v", prefix, woken)
		}
		f.followers.notify([]Notice{{Kind: api.NoticeRevoked, subject: "root"}})
		if len(news) != 1 {
			t.Errorf("a run in %q missed its ancestor's revocation", prefix)
		}
		stop()
	}
}

func TestARevocationReachesChildrenThatRaceIt(t *testing.T) {
	p, ctx := openPair(t), t.Context()
	p.grant("a")
	const n = 30
	made := p.race(n+1, func(l *Ledger, i int) error {
		if i == n/2 {
			return l.Revoke(ctx, "a", "admin", time.Now())
		}
		child := &grant.Claims{ID: api.NewID(), Chain: []string{"a"}, Expires: time.Now().Add(time.Hour).Unix()}
		return l.AddGrant(ctx, child, "token", time.Now())
	})
	live, err := p.Grants(ctx, Viewer{All: true}, api.GrantFilter{Limit: n}, time.Now())
	if err != nil || made != n+1 || len(live) > 0 {
		t.Errorf("%d of %d children are live: %v", len(live), made-1, err)
	}
}

func TestReplicasThatStartTogetherMigrateOnce(t *testing.T) {
	url := ledgertest.Shared(t)
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			l, err := Open(t.Context(), url)
			if err != nil {
				return err
			}
			return l.Close()
		})
	}
	check(t, group.Wait())
}

func TestTextThatPostgreSQLCannotHoldIsInvalid(t *testing.T) {
	f := openAt(t, ledgertest.Shared(t))
	var long strings.Builder
	for range 1000 {
		long.WriteString(api.NewID())
	}
	for _, info := range []api.RunInfo{{Node: "a\x00"}, {Pod: "\xff"}, {Container: "a\x00"}, {Node: long.String()}} {
		err := f.StartRun(t.Context(), NewRun{ID: api.NewID(), Claims: f.grant(api.NewID()), Info: info}, time.Now())
		if api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%.40q: got %v", info.Node+info.Pod+info.Container, err)
		}
	}
}

func TestLeases(t *testing.T) {
	f, ctx := openAt(t, ledgertest.Shared(t)), t.Context()
	p := pair{f, openAt(t, f.path)}

	t.Run("conflicting leases take turns", func(t *testing.T) {
		var writers, readers [3]atomic.Int64
		p.race(24, func(l *Ledger, i int) error {
			alone, shared := i%3, (i+1)%3
			_, release, err := l.Claim(ctx, map[string]bool{fmt.Sprint(alone): true, fmt.Sprint(shared): false}, time.Minute)
			if err != nil {
				return err
			}
			defer release()
			defer writers[alone].Add(-1)
			defer readers[shared].Add(-1)
			writers[alone].Add(1)
			readers[shared].Add(1)
			time.Sleep(5 * time.Millisecond) // gives a conflicting lease time to be granted by mistake; the test passes at any speed
			if writers[alone].Load() > 1 || readers[alone].Load() > 0 || writers[shared].Load() > 0 {
				return errors.New("conflicting leases are held at once")
			}
			return nil
		})
	})

	t.Run("a holder learns that another replica waits", func(t *testing.T) {
		held, release, err := f.Claim(ctx, map[string]bool{"file": true, "dir": false}, time.Minute)
		check(t, err)
		_, leave, err := p.other.Claim(ctx, map[string]bool{"dir": false}, time.Minute)
		check(t, err)
		defer leave()
		if f.Wanted(held) {
			t.Error("a lease is wanted by one that shares with it")
		}
		claimed := make(chan error)
		go func() {
			_, leave, err := p.other.Claim(ctx, map[string]bool{"file": false}, time.Minute)
			if err == nil {
				leave()
			}
			claimed <- err
		}()
		for !f.Wanted(held) {
			time.Sleep(time.Millisecond)
		}
		release()
		check(t, <-claimed)
	})

	t.Run("a dead holder is evicted and fenced", func(t *testing.T) {
		names := map[string]bool{"last": true}
		for i := range 6 * batchSize {
			names[fmt.Sprint(i)] = false
		}
		run := f.run(f.grant("a"), 1)
		// The margin makes the lease run out as soon as it is given.
		held, release, err := f.Claim(ctx, names, -validFor)
		check(t, err)
		defer release()
		check(t, errors.Join(f.Record(held, run, &CutRecord{}), f.SaveUpload(held, Upload{Token: "t"})))
		_, leave, err := p.other.Claim(ctx, map[string]bool{"1": false}, time.Minute)
		check(t, err)
		leave()
		if dead, err := p.other.Uploads(ctx); err != nil || len(dead) > 0 {
			t.Errorf("an upload under a valid lease is up for sweeping: %v, %v", dead, err)
		}

		_, leave, err = p.other.Claim(ctx, map[string]bool{"last": false}, time.Minute)
		check(t, err)
		defer leave()
		if dead, err := p.other.Uploads(ctx); err != nil || len(dead) != 1 {
			t.Errorf("the dead holder's uploads are %v, %v", dead, err)
		}
		if err := f.Record(held, run, &CutRecord{}); !errors.Is(err, errLeaseLost) {
			t.Errorf("the dead holder's record: %v", err)
		}
		<-held.Done()
		if !errors.Is(context.Cause(held), errLeaseLost) {
			t.Errorf("its context ended with %v", context.Cause(held))
		}
	})
}
