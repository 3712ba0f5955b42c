package receipt_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	. "github.com/grantfs/grantfs/grantd/receipt" // the tables name little else
)

const runID = "7f3a9c21000000000000"

var (
	start  = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	widen  = start.Add(10 * time.Minute)
	key    = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	signer = grant.NewSigner(key)
	keys   = grant.NewKeySet(key.Public().(ed25519.PublicKey))
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// draft returns a builder's run with no events. Its grant comes from a planner's, and gains docs after ten minutes.
func draft() *Receipt {
	root := grant.Claims{
		Version: grant.Version, ID: "aa", User: "alice", Agent: "planner", RootAgent: "planner",
		Workspace: grant.Workspace{Bucket: "bucket"}, NotBefore: start.Unix(), Expires: start.Add(time.Hour).Unix(),
		Mode: grant.Direct, Allow: []string{"src", "docs"}, Deny: []string{"**/*.pem"}, Protect: []string{"src/ci"},
		Scratch: []string{"src/tmp"}, Write: []string{"src"}, Outputs: "outputs", Capture: true,
		Egress: []string{"*.example.test", "GET https://api.test/v1/**"}, Secrets: []string{"db", "tracker GET /issues/*"},
		Models: []string{"small"}, Budget: grant.Dollar, Rate: 60,
		Sources: []grant.Source{{Repo: "acme/app", Access: grant.SourceWrite}, {Repo: "acme/lib", Access: grant.SourceRead}},
	}
	child := root
	child.ID, child.Agent, child.Chain, child.Allow = "bb", "builder", []string{"aa"}, []string{"src"}
	wider := child
	wider.Allow = root.Allow
	return &Receipt{
		Header: Header{Edition: 1, Sealed: start.Add(time.Hour), Run: Run{
			ID: runID, Grant: "bb", Workspace: root.Workspace, User: "alice", Agent: "builder", State: StateFinished,
			RunInfo: RunInfo{Kind: KindSandbox, Command: []string{"make"}}, Started: start, Exit: &Exit{},
		}},
		Grants: []Grant{
			{ID: "aa", Revisions: []Revision{{Since: start, Token: "0", Claims: root}}},
			{ID: "bb", Revisions: []Revision{{Since: start, Token: "1", Claims: child}, {Since: widen, Token: "2", Claims: wider}}},
		},
	}
}

// sealed signs the events as r's log. Those with no time happen at the start.
func sealed(r *Receipt, events ...Event) *Receipt {
	seq := map[Witness]int64{}
	r.Events = nil
	for _, e := range events {
		if e.Witness == "" {
			e.Witness = Node
			if Grantd.CanWitness(e.Kind) {
				e.Witness = Grantd
			}
		}
		if e.Time.IsZero() {
			e.Time = start
		}
		seq[e.Witness] += max(e.Seq, 1)
		e.Seq = seq[e.Witness]
		r.Events = append(r.Events, Entry{Event: e})
	}
	return seal(r, signer)
}

func seal(r *Receipt, by *grant.Signer) *Receipt {
	var text bytes.Buffer
	must(0, r.Stream().Seal(&text, by))
	return must(Parse(text.Bytes()))
}

// verify checks a receipt as a reader of its text would.
func verify(r *Receipt) error {
	parsed, err := Parse(must(json.MarshalIndent(r, "", " ")))
	if err != nil {
		return err
	}
	return parsed.Verify(keys)
}

var allowed = []Event{
	{Kind: Read, Path: "src/a.go", Version: "v1"},
	{Kind: Served, Path: "src/<b>\u202e.go", Version: "v2"},
	{Kind: Read, Path: "docs/late.md", Version: "v3", Time: widen},
	{Kind: Refused, Action: grant.Read, Path: "key.pem", Repeats: 3},
	{Kind: Staged, Path: "src/a.go"},
	{Kind: Published, Action: grant.Write, Path: "src/a.go", Base: "v1", Version: "v4", SHA256: "ab", Size: 1},
	{Kind: Published, Action: grant.Write, Path: "outputs/last", Time: start.Add(time.Hour + PublishGrace)},
	{Kind: Deleted, Action: grant.Change, Path: "src/old.go", Base: "v5"},
	{Kind: Captured, Action: Capture, Path: "outputs/rootfs/" + runID + "/fs/tmp/x"},
	{Kind: Held, Path: "outputs/rootfs/" + runID + "/fs/etc/x.pem"},
	{Kind: Held, Action: grant.Write, Path: "src/late.go", Time: start.Add(48 * time.Hour)},
	{Kind: Connected, Target: "www.example.test:443"},
	{Kind: Requested, Witness: Node, Action: grant.Request, Target: "GET https://api.test/v1/a"},
	{Kind: Requested, Action: grant.RequestWithSecret, Target: "tracker GET /issues/1"},
	{Kind: Secret, Action: grant.InjectSecret, Target: "tracker"},
	{Kind: Secret, Target: "db"},
	{Kind: Model, Target: "small", Call: &Call{Cost: 100}},
	{Kind: Fetched, Target: "acme/lib"},
	{Kind: Pushed, Target: "acme/app", Push: &Push{Refs: []Ref{{Name: "refs/heads/main"}}}},
	{Kind: Exec, Target: "c1", Process: &Process{Command: []string{"sh"}}},
}

var outside = []Event{
	{Kind: Read, Path: "private/a", Version: "v1"},
	{Kind: Read, Path: "docs/early.md", Version: "v1", Time: widen.Add(-time.Millisecond)},
	{Kind: Read, Path: "src/../private/a", Version: "v1"},
	{Kind: Read, Path: "src/expired.go", Version: "v1", Time: start.Add(2 * time.Hour)},
	{Kind: Served, Path: "src/key.pem", Version: "v1"},
	{Kind: Served, Path: "outputs/theirs", Version: "v1"},
	{Kind: Staged, Path: "docs/a"},
	{Kind: Published, Action: grant.Write, Path: "src2/a"},
	{Kind: Published, Action: grant.Read, Path: "docs/a", Time: widen},
	{Kind: Published, Action: grant.Write, Path: "src/ci/job"},
	{Kind: Published, Action: grant.Write, Path: "src/tmp/x"},
	{Kind: Published, Action: grant.Write, Path: "src/a.go", Time: start.Add(2 * time.Hour)},
	{Kind: Published, Action: grant.Write, Path: "outputs/unseen", Base: "v9", Version: "v9"},
	{Kind: Published},
	{Kind: Deleted, Action: grant.Change, Path: "outputs/theirs", Base: "v1"},
	{Kind: Captured, Action: Capture, Path: "outputs/rootfs/00000000000000000000/fs/x"},
	{Kind: Held, Action: grant.Write, Path: "docs/a"},
	{Kind: Held, Path: "docs/a"},
	{Kind: Connected, Target: "example.org:443"},
	{Kind: Connected, Target: "www.example.test:22"},
	{Kind: Connected, Target: "api.test:443"},
	{Kind: Requested, Witness: Node, Action: grant.Request, Target: "PUT https://api.test/v1/a"},
	{Kind: Requested, Witness: Node, Action: grant.Request, Target: "GET https://api.test/v1/../a"},
	{Kind: Requested, Witness: Node, Action: grant.Request, Target: "GET https://api.test/v1/late", Time: start.Add(2 * time.Hour)},
	{Kind: Requested, Witness: Node, Action: grant.RequestWithSecret, Target: "tracker GET /issues/2"},
	{Kind: Requested, Action: grant.RequestWithSecret, Target: "tracker GET /admin"},
	{Kind: Requested, Action: grant.Read, Target: "src/a.go"},
	{Kind: Secret, Action: grant.UseSecret, Target: "tracker"},
	{Kind: Secret, Action: grant.InjectSecret, Target: "other"},
	{Kind: Secret, Target: "other"},
	{Kind: Model, Target: "large", Call: &Call{}},
	{Kind: Model, Target: "small", Call: &Call{Cost: int64(grant.Dollar) + 1}},
	{Kind: Model, Target: "small", Call: &Call{Cost: -1}},
	{Kind: Fetched, Target: "acme/other"},
	{Kind: Pushing, Target: "acme/lib"},
	{Kind: Pushed, Target: "acme/lib"},
	{Kind: Created, Target: "acme/app"},
}

// forSeeds calls check with random logs of allowed actions.
func forSeeds(t *testing.T, check func(t *testing.T, random *rand.Rand, events []Event)) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			events := make([]Event, 2+random.IntN(30))
			for i := range events {
				events[i] = allowed[random.IntN(len(allowed))]
			}
			check(t, random, events)
		})
	}
}

func TestOneActionOutsideTheGrantFails(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand, events []Event) {
		if err := verify(sealed(draft(), events...)); err != nil {
			t.Fatal(err)
		}
		for _, e := range outside {
			i := random.IntN(len(events) + 1)
			err := sealed(draft(), slices.Insert(slices.Clone(events), i, e)...).Verify(keys)
			if !errors.Is(err, ErrOutside) || !strings.Contains(err.Error(), fmt.Sprintf("event %d,", i+1)) {
				t.Errorf("with %+v as event %d: %v", e, i+1, err)
			}
		}
	})
}

func TestTamperingFails(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand, events []Event) {
		i := random.IntN(len(events) - 1)
		for name, tamper := range map[string]func(r *Receipt){
			"changed":    func(r *Receipt) { r.Events[i].Size++ },
			"dropped":    func(r *Receipt) { r.Events = slices.Delete(r.Events, i, i+1) },
			"cut short":  func(r *Receipt) { r.Events = r.Events[:i] },
			"added":      func(r *Receipt) { r.Events = slices.Insert(r.Events, i, r.Events[i]) },
			"appended":   func(r *Receipt) { r.Events = append(r.Events, r.Events[i]) },
			"reordered":  func(r *Receipt) { r.Events[i], r.Events[i+1] = r.Events[i+1], r.Events[i] },
			"other exit": func(r *Receipt) { r.Run.Exit.Workload = 1 },
			"wider":      func(r *Receipt) { r.Grants[0].Revisions[0].Claims.Write = []string{"/"} },
			"no parent":  func(r *Receipt) { r.Grants = r.Grants[1:] },
		} {
			r := sealed(draft(), events...)
			tamper(r)
			if err := verify(r); !errors.Is(err, ErrAltered) {
				t.Errorf("%s: %v", name, err)
			}
			// Anyone can work out the hashes again.
			signature := r.Signature
			r = seal(r, grant.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))))
			if err := verify(r); !errors.Is(err, ErrSignature) {
				t.Errorf("%s, and signed by a stranger: %v", name, err)
			}
			r.Signature = signature
			if !errors.Is(verify(r), ErrAltered) {
				t.Errorf("%s, and chained again: %v", name, verify(r))
			}
		}
	})
}

func TestNoChangedByteGoesUnseen(t *testing.T) {
	r := sealed(draft(), allowed...)
	text, random := must(json.Marshal(r)), rand.New(rand.NewPCG(1, 0))
	original := must(Parse(text))
	for range 1000 {
		changed := slices.Clone(text)
		i := random.IntN(len(text))
		changed[i] ^= 1 << random.IntN(7)
		// Another spelling of an escape is the same receipt.
		if parsed, err := Parse(changed); err == nil && parsed.Verify(keys) == nil && !reflect.DeepEqual(parsed, original) {
			t.Errorf("it verifies with %q", changed[max(i-20, 0):min(i+20, len(text))])
		}
	}
}

func TestWellSignedReceipts(t *testing.T) {
	own := Event{Kind: Published, Action: grant.Write, Path: "outputs/mine", Version: "v1"}
	docs := Event{Kind: Read, Path: "docs/a", Version: "v1"}
	half := Event{Kind: Model, Target: "small", Call: &Call{Cost: int64(grant.Dollar / 2)}}
	secret, lateSecret := Event{Kind: Secret, Target: "db"}, Event{Kind: Secret, Target: "db", Time: widen}
	replay := func(r *Receipt) { r.Run.Follows = Link{Run: "old", As: Replay} }
	revoke := func(r *Receipt) { r.Revoked = &Revocation{Grant: "aa", Time: start} }
	claims := func(change func(*grant.Claims)) func(*Receipt) {
		return func(r *Receipt) {
			for i := range r.Grants[1].Revisions {
				change(&r.Grants[1].Revisions[i].Claims)
			}
		}
	}
	for _, c := range []struct {
		name   string
		change func(*Receipt)
		events []Event
		want   error
	}{
		{"no events", nil, nil, nil},
		{"its own output", nil, []Event{own, {Kind: Served, Path: own.Path, Version: "v1"}, {Kind: Deleted, Path: own.Path, Base: "v1"}}, nil},
		{"another version of its output", nil, []Event{own, {Kind: Served, Path: own.Path, Version: "v2"}}, ErrOutside},
		{"its output, by a clock that is behind", nil, []Event{{Kind: Read, Path: own.Path, Version: "v1"}, own}, nil},
		{"another version, by that clock", nil, []Event{{Kind: Read, Path: own.Path, Version: "v2"}, own}, ErrOutside},
		{"its output before it was written", nil, []Event{{Kind: Served, Path: own.Path, Version: "v1"}, own}, ErrOutside},
		{"a node whose clock is behind", nil, []Event{{Witness: Node, Kind: Amended, SHA256: "2"}, docs}, nil},
		{"an unknown amendment", nil, []Event{{Witness: Node, Kind: Amended, SHA256: "3"}, docs}, ErrLog},
		{"a gap", nil, []Event{{Kind: Read, Path: "src/a", Seq: 2}}, ErrLog},
		{"a node's word for a publish", nil, []Event{{Witness: Node, Kind: Published, Path: "src/a"}}, ErrLog},
		{"an unknown kind", nil, []Event{{Kind: "teleported"}}, ErrLog},
		{"the whole budget", nil, []Event{half, half}, nil},
		{"past the budget", nil, []Event{half, half, half}, ErrOutside},
		{"counted only", nil, []Event{docs.Folded()}, nil},
		{"after revocation", revoke, []Event{lateSecret}, ErrOutside},
		{"an exec after revocation", revoke, []Event{{Kind: Exec, Target: "c", Time: widen}}, ErrOutside},
		{"a replay's write", replay, []Event{{Kind: Replayed, Action: grant.Write, Path: "docs/a"}}, nil},
		{"a replay's read", replay, []Event{docs}, ErrOutside},
		{"a replay with an effect", replay, []Event{own}, ErrOutside},
		{"a count after revocation", revoke, []Event{secret, lateSecret}, nil},
		{"published after revocation", revoke, []Event{{Kind: Published, Path: "src/a", Time: widen}}, ErrOutside},
		{"published in review mode", claims(func(c *grant.Claims) { c.Mode = grant.Review }), []Event{own}, ErrOutside},
		{"wider than its parent", claims(func(c *grant.Claims) { c.Write = []string{"docs"} }), nil, ErrGrants},
		{"for another user", claims(func(c *grant.Claims) { c.User = "bob" }), nil, ErrGrants},
		{"for another payer", claims(func(c *grant.Claims) { c.RootAgent = "other" }), nil, ErrGrants},
		{"widened past its parent", func(r *Receipt) { r.Grants[1].Revisions[1].Claims.Allow = []string{"**"} }, nil, ErrGrants},
		{"widened before its parent", func(r *Receipt) {
			before, after := r.Grants[0].Revisions[0], r.Grants[0].Revisions[0]
			before.Claims.Allow, after.Since = []string{"src"}, widen.Add(time.Second)
			r.Grants[0].Revisions = []Revision{before, after}
		}, nil, ErrGrants},
		{"without its parent", func(r *Receipt) { r.Grants = r.Grants[1:] }, nil, ErrGrants},
		{"without grants", func(r *Receipt) { r.Grants = nil }, nil, ErrGrants},
		{"under another grant", func(r *Receipt) { r.Run.Grant = "aa" }, nil, ErrGrants},
	} {
		r := draft()
		if c.change != nil {
			c.change(r)
		}
		if err := verify(sealed(r, c.events...)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, err, c.want)
		}
	}
}

func TestWithholdingIsNeverSuccess(t *testing.T) {
	for i, want := range []error{ErrWithheld, ErrGrants} {
		r := sealed(draft(), allowed...)
		r.Grants[i].Revisions = nil
		if !errors.Is(verify(r), want) {
			t.Errorf("without grant %d: got %v, want %v", i, verify(r), want)
		}
	}
}

func TestParseRefusesWhatOnlyAPersonWouldRead(t *testing.T) {
	text := string(must(json.Marshal(sealed(draft(), allowed...))))
	const path = `"path":"src/a.go"`
	for _, changed := range []string{
		strings.Replace(text, path, `"path":"docs/a",`+path, 1),
		strings.Replace(text, path, `"Path":"docs/a",`+path, 1),
		strings.Replace(text, path, `"p\u0061th":"docs/a",`+path, 1),
		strings.Replace(text, path, `"note":"approved",`+path, 1),
		strings.Replace(text, `"version":1`, `"version":2`, 1),
		strings.Replace(text, `"events":`, `"events":[],"events":`, 1),
		strings.Replace(text, `"events":`, `"\u0065vents":`, 1),
		strings.Replace(text, `"signature":`, `"events":[],"signature":`, 1),
		text + "{}", text[:len(text)/2], "", "null", "[]",
	} {
		if _, err := Parse([]byte(changed)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%.60s…: %v", changed, err)
		}
	}
}

func TestReceiptsAndGrantsDoNotPassForEachOther(t *testing.T) {
	r := sealed(draft())
	if _, err := grant.Authenticate(r.Signature, keys); !errors.Is(err, grant.ErrMalformed) || !strings.Contains(err.Error(), SignatureType) {
		t.Errorf("a receipt as a grant: %v", err)
	}
	r.Signature = must(signer.Sign(&r.Grants[0].Revisions[0].Claims))
	if !errors.Is(r.Verify(keys), ErrSignature) {
		t.Errorf("a grant as a receipt: %v", r.Verify(keys))
	}
}

func TestAStreamWritesWhatMarshalDoes(t *testing.T) {
	for _, r := range []*Receipt{sealed(draft()), sealed(draft(), allowed...)} {
		var text bytes.Buffer
		must(0, r.Stream().Write(&text))
		if want := must(json.Marshal(r)); !bytes.Equal(text.Bytes(), want) {
			t.Errorf("got %s, want %s", text.Bytes(), want)
		}
	}
}

func TestFieldsMayComeInAnyOrder(t *testing.T) {
	var fields map[string]json.RawMessage // sorted, the events come before the grants and the run
	must(0, json.Unmarshal(must(json.Marshal(sealed(draft(), allowed...))), &fields))
	r := must(Parse(must(json.Marshal(fields))))
	if err := r.Verify(keys); err != nil || len(r.Events) != len(allowed) {
		t.Errorf("%d events: %v", len(r.Events), err)
	}
}

func TestALongReceiptIsNotHeldInMemory(t *testing.T) {
	const events, most = 20_000, 1 << 20
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := live()
	watch := func(s *Stream) *Stream {
		read := s.Events
		s.Events = func(each func(Entry) error) error {
			return read(func(e Entry) error {
				if e.Seq == events {
					if grown := live() - before; grown > most {
						t.Errorf("the heap has grown by %d bytes at the last event", grown)
					}
				}
				return each(e)
			})
		}
		return s
	}
	long := draft().Stream()
	long.Events = func(each func(Entry) error) (err error) {
		for i := int64(1); i <= events && err == nil; i++ {
			err = each(Entry{Event: Event{Witness: Grantd, Seq: i, Time: start, Kind: Published, Path: fmt.Sprint("src/", i), Version: "v1"}})
		}
		return err
	}
	spooled := must(Spool(t.TempDir(), func(w io.Writer) error { return watch(long).Seal(w, signer) }))
	defer spooled.Close()
	if counts, err := watch(spooled.Stream).Verify(keys); err != nil || counts != (Counts{Seen: events}) {
		t.Errorf("%+v: %v", counts, err)
	}
}

func BenchmarkLongReceipt(b *testing.B) {
	events := make([]Event, 100_000)
	for i := range events {
		events[i] = allowed[i%2*5]
		events[i].Path, events[i].SHA256 = fmt.Sprintf("src/package%d/file%d.go", i/100, i), strings.Repeat("0", 64)
	}
	r := sealed(draft(), events...)
	text := must(json.MarshalIndent(r, "", "  "))
	b.Run("seal", func(b *testing.B) {
		for b.Loop() {
			must(0, r.Stream().Seal(io.Discard, signer))
		}
	})
	b.Run("verify", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			must(0, must(Parse(text)).Verify(keys))
		}
	})
}
