package integration

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// The commit's own tests run on each store too. This adds the mount, the CLI and grantd's configuration.
func TestPublishingOnEachStore(t *testing.T) {
	for _, kind := range s3server.All {
		t.Run(string(kind), func(t *testing.T) {
			kind.SkipIfAbsent(t)
			r := rig.New(t, rig.Options{Store: kind})
			large, names := randomBytes(1, 12<<20), []string{"replaced", "appended", "deleted", "moved", "script"}
			r.Put("large", large)
			for _, name := range names {
				_, err := r.S3.PutObject(t.Context(), &s3.PutObjectInput{
					Bucket: new(rig.Bucket), Key: &name, Body: strings.NewReader(name + "\n"), Tagging: new("name=" + name),
				})
				r.Check(err)
			}
			isTagged := func(key, name string) {
				t.Helper()
				if kind == s3server.Garage { // which has no tags
					return
				}
				out, err := r.S3.GetObjectTagging(t.Context(), &s3.GetObjectTaggingInput{Bucket: new(rig.Bucket), Key: &key})
				r.Check(err)
				if len(out.TagSet) != 1 || *out.TagSet[0].Value != name {
					t.Errorf("%s lacks the tag of %s", key, name)
				}
			}

			m := r.Mount("--grant", mintFull(r))
			m.Sh(`sed -i s/replaced/new/ replaced; echo more >> appended; rm deleted; mv moved away; chmod +x script
				printf X | dd of=large bs=1 seek=9000000 conv=notrunc status=none; echo new > created`).OK()
			m.Unmount().OK()
			wantKeys(t, r, "large", "replaced", "appended", "away", "script", "created")
			r.Holds("large", large[:9_000_000]+"X"+large[9_000_001:])
			r.Holds("replaced", "new\n")
			r.Holds("appended", "appended\nmore\n")
			for key, name := range map[string]string{"replaced": "replaced", "appended": "appended", "away": "moved", "script": "script"} {
				isTagged(key, name)
			}

			r.Grantfs("runs", "undo", "last").OK()
			wantKeys(t, r, append(names, "large")...)
			r.Holds("large", large)
			for _, name := range names {
				r.Holds(name, name+"\n")
				isTagged(name, name)
			}
		})
	}
}

func TestArchivedObjectHoldsTheRunAndIsNamed(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for name, script := range map[string]string{"deleted": "rm deleted", "replaced": "echo new > replaced"} {
		r.Put(name, "old\n")
		archive := r.Proxy.Inject(s3proxy.Archived, s3proxy.Reads(name))
		m := r.Mount("--grant", mintFull(r))
		m.Sh(script + "; echo work > with-" + name).OK()
		m.Unmount().Exits(75, name, "InvalidObjectState", "restore it")
		r.Holds(name, "old\n")
		if _, published := r.Lookup("with-" + name); published {
			t.Error("half of the cut was published")
		}

		held := lastRun(r).ID
		r.Grantfs("runs", "apply", held).Fails(`"`+name+`"`, "InvalidObjectState")
		archive.Remove()
		r.Grantfs("runs", "apply", held).OK()
		r.Holds("with-"+name, "work\n")
	}
	wantKeys(t, r, "replaced", "with-deleted", "with-replaced")
}
