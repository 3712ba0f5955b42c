package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// Every distinct request fails once. The run must not notice: no error, no conflict, no damaged file.
func TestStoreFaultsAreRetried(t *testing.T) {
	for name, fault := range map[string]s3proxy.Fault{
		"503":        s3proxy.SlowDown,
		"reset":      s3proxy.Reset,
		"cut body":   s3proxy.CutBody,
		"lost reply": s3proxy.LostReply,
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			large := randomBytes(1, 20<<20)
			r.Put("large", large)
			for _, name := range []string{"replaced", "appended", "deleted", "moved"} {
				r.Put("dir/"+name, "old "+name+"\n")
			}
			rule := r.Proxy.Inject(fault, s3proxy.Once())

			m := r.Mount("--grant", mintFull(r))
			if r.ReadFile(m.Path("large")) != large {
				t.Error("the large file was misread")
			}
			m.Sh(`cat large large > doubled; cd dir; cat replaced
				echo new > replaced; echo more >> appended; rm deleted; mv moved away; echo new > created`).Prints("old replaced")
			m.Sync().OK()
			// These changes are conditional on versions that grantd wrote without getting the store's reply.
			r.Proxy.Heal()
			r.Proxy.Inject(fault, s3proxy.Once())
			m.Sh(`echo again >> dir/created; printf X | dd of=doubled bs=1 seek=9000000 conv=notrunc status=none`).OK()
			m.Unmount().OK()

			wantKeys(t, r, "large", "doubled", "dir/replaced", "dir/appended", "dir/away", "dir/created")
			r.Holds("doubled", large[:9_000_000]+"X"+large[9_000_001:]+large)
			r.Holds("dir/replaced", "new\n")
			r.Holds("dir/appended", "old appended\nmore\n")
			r.Holds("dir/away", "old moved\n")
			r.Holds("dir/created", "new\nagain\n")
			if rule.Hits() < 10 {
				t.Errorf("only %d requests met the fault", rule.Hits())
			}
		})
	}
}

// The stalls are never lifted, so grantd has to give up on each and ask again. They overlap, to wait only once.
func TestStoreStallsAreRetried(t *testing.T) {
	r := rig.New(t, rig.Options{})
	body := randomBytes(1, 100_000)
	r.Put("silent/file", body)
	r.Put("halting/file", body)
	rules := []*s3proxy.Rule{
		r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("silent/file"), s3proxy.Nth(1)),
		r.Proxy.Inject(s3proxy.StallBody, s3proxy.Is(s3proxy.Get), s3proxy.Key("halting/file"), s3proxy.Nth(1)),
		r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("written"), s3proxy.Nth(1)),
	}
	m, out := r.Mount("--grant", mintFull(r)), r.TempDir()
	steps := []*rig.Process{
		r.Script(m.Dir, "cp silent/file "+out+"/silent").Start(),
		r.Script(m.Dir, "cp halting/file "+out+"/halting").Start(),
		r.Script(m.Dir, `echo data > written; grantfs sync "$PWD"`).Start(),
	}
	for i, step := range steps {
		step.Wait().OK()
		if rules[i].Hits() != 1 {
			t.Errorf("step %d met no stall", i)
		}
	}
	if r.ReadFile(out+"/silent") != body || r.ReadFile(out+"/halting") != body {
		t.Error("a stalled read gave wrong bytes")
	}
	r.Holds("written", "data\n")
}

func TestWorkGoesOnWhileTheStoreIsDown(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 200ms\nrefresh_every: 200ms"})
	r.Put("dir/cached", "cached\n")
	r.Put("dir/replaced", "old\n")
	m := r.Mount("--grant", mintFull(r))
	m.Sh("ls -R >/dev/null; cat dir/cached").Prints("cached")

	r.Store.Kill()
	r.Proxy.Forget()
	m.Sh("echo early > dir/early").OK()
	r.Eventually("a publish to fail", func() bool { return r.Proxy.Count() > 3 })
	m.Sh(`cat dir/cached; echo more >> dir/cached; echo new > dir/replaced
		mkdir -p new/sub; for i in $(seq 20); do echo $i > new/sub/$i; done; mv new renamed; cat renamed/sub/20`).Prints("cached\n20")

	r.Store.Start()
	m.Unmount().OK()
	r.Holds("dir/cached", "cached\nmore\n")
	r.Holds("dir/replaced", "new\n")
	r.Holds("dir/early", "early\n")
	for i := 1; i <= 20; i++ {
		r.Holds(fmt.Sprint("renamed/sub/", i), fmt.Sprintln(i))
	}
	if left := r.Keys("new/"); len(left) > 0 {
		t.Errorf("the old name remains: %s", strings.Join(left, " "))
	}
}
