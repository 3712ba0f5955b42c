package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

const (
	makeBin = `mkdir -p bin/private; cd bin; echo 'echo ran' > tool; ln -s tool link; echo k > private/key
		chmod 755 tool; chmod 600 private/key; chmod 700 private`
	showBin = `stat -c '%A %N' tool link private/key; ./link`
	bin     = "-rwxr-xr-x 'tool'\nlrwxrwxrwx 'link' -> 'tool'\n-rw------- 'private/key'\nran"
)

// inMount runs a script in a new mount of a prefix of the rig's bucket.
func inMount(r *rig.Rig, prefix, script string) rig.Result {
	m := r.Mount("--grant", mintFull(r, "--workspace", rig.Workspace+"/"+prefix))
	result := m.Sh(script)
	m.Unmount().OK()
	return result
}

// withStore runs a script in which rclone's remote :s3: and the AWS_ variables lead straight to the store.
func withStore(r *rig.Rig, dir, script string) rig.Result {
	cmd := r.Script(dir, `export RCLONE_CONFIG=/dev/null RCLONE_S3_ENDPOINT=$AWS_ENDPOINT_URL RCLONE_S3_PROVIDER=Other
		export RCLONE_S3_ENV_AUTH=true RCLONE_S3_NO_CHECK_BUCKET=true; unset AWS_CA_BUNDLE
		`+script)
	cmd.Env = append(cmd.Env, r.StoreEnv()...)
	return cmd.Run()
}

func importBin(r *rig.Rig) {
	r.Sh(r.TempDir(), `(`+makeBin+`); grantfs ws import --workspace `+rig.Workspace+`/team/ws .`).OK()
}

func TestAttributesAreTheSameThroughEveryPrefix(t *testing.T) {
	for name, write := range map[string]func(*rig.Rig){
		"imported": importBin,
		// These are the objects of an import by the first release, which this grantd's ledger knows nothing of.
		"by the first release": func(r *rig.Rig) {
			var objects []struct {
				Key      string
				Metadata map[string]string
				Body     []byte
			}
			r.Check(json.Unmarshal([]byte(r.ReadFile("testdata/first-release-bucket.json")), &objects))
			for _, o := range objects {
				_, err := r.S3.PutObject(context.Background(), &s3.PutObjectInput{
					Bucket: aws.String(rig.Bucket), Key: &o.Key, Metadata: o.Metadata, Body: bytes.NewReader(o.Body),
				})
				r.Check(err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			write(r)
			for _, view := range [][2]string{{"", "team/ws/bin"}, {"team", "ws/bin"}, {"team/ws/bin", "."}, {"team/ws", "bin"}} {
				r.Grantd.Restart()
				inMount(r, view[0], "cd "+view[1]+"; "+showBin+"; stat -c %a private").Prints(bin + "\n700")
			}
			if keys := strings.Join(r.Keys(""), " "); strings.Contains(keys, "index/copied") {
				t.Errorf("a workspace was taken for a copy: %s", keys)
			}

			// A chmod keeps the version, so the latest one has to win, wherever it was made.
			inMount(r, "team/ws/bin", "chmod 750 tool").OK()
			inMount(r, "", "stat -c %a team/ws/bin/tool; chmod 700 team/ws/bin/tool").Prints("750")
			inMount(r, "team/ws", "stat -c %a bin/tool").Prints("700")
			inMount(r, "team/ws/bin", "stat -c %a tool").Prints("700")
		})
	}
}

func TestAttributesWithCredentialsForOnePrefix(t *testing.T) {
	for name, refused := range map[string][]s3proxy.Op{
		"that may list the bucket": {s3proxy.Get, s3proxy.Head, s3proxy.Put},
		"that may not":             {s3proxy.Get, s3proxy.Head, s3proxy.Put, s3proxy.List},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Options{})
			importBin(r)
			r.Grantd.Restart()
			r.Proxy.Inject(func(e s3proxy.Exchange) {
				if url := e.Request.URL; strings.Contains(url.Path+url.Query().Get("prefix"), "team/ws/bin/") {
					e.Forward()
				} else {
					s3proxy.Status(http.StatusForbidden, "AccessDenied")(e)
				}
			}, s3proxy.Is(refused...))
			inMount(r, "team/ws/bin", showBin).Prints(bin)
			r.Proxy.Heal()
		})
	}
}

func TestAttributesOfACopiedTree(t *testing.T) {
	r := rig.New(t, rig.Options{})
	importBin(r)
	inMount(r, "copy", "ls").OK() // grantd has seen the prefix while it was empty
	withStore(r, "/", "rclone copy :s3:demo/team/ws/bin :s3:demo/copy").OK()
	inMount(r, "copy", showBin).Prints(bin)

	// grantd reads each file's metadata once, and keeps it in the index.
	r.Eventually("the answers to be stored", func() bool {
		r.Grantd.Stop()
		r.Grantd.Start()
		r.Proxy.Forget()
		list := r.Grantfs("ws", "ls", "-l", "--workspace", rig.Workspace+"/copy").OK()
		return strings.Contains(list, "link -> tool") && r.Proxy.Count(s3proxy.Is(s3proxy.Head), s3proxy.Key("copy/tool")) == 0
	})

	// A copy that includes the index needs no object's metadata, except for a file whose ETag has changed.
	r.Sh(r.TempDir(), `mkdir z; head -c 6M /dev/zero > z/a; cp z/a z/large; chmod 711 z/large
		grantfs ws import --workspace `+rig.Workspace+`/team/ws .`).OK()
	withStore(r, "/", `rclone copy :s3:demo/team/ws :s3:demo/whole --exclude large
		rclone copy -M --s3-upload-cutoff 5M --s3-chunk-size 5M --disable copy :s3:demo/team/ws/z/large :s3:demo/whole/z`).OK()
	inMount(r, "whole", "cd bin; "+showBin+"; stat -c %a private ../z/large").Prints(bin + "\n700\n711")
}

func TestReindex(t *testing.T) {
	r := rig.New(t, rig.Options{})
	reindex := func(args ...string) rig.Result {
		return r.Grantfs(append([]string{"ws", "reindex", "--workspace", rig.Workspace}, args...)...)
	}
	const stamp = "; touch -d @1500000000.25 tool"
	withStore(r, r.TempDir(), `(`+makeBin+stamp+`); rclone copy --metadata --links bin :s3:demo/rclone; rclone copy bin/tool :s3:demo/plain`).OK()
	withStore(r, r.TempDir(), `mkdir mount
		AWSACCESSKEYID=$AWS_ACCESS_KEY_ID AWSSECRETACCESSKEY=$AWS_SECRET_ACCESS_KEY \
			s3fs -f -o use_path_request_style,listobjectsv2,url=$AWS_ENDPOINT_URL demo mount > /dev/null &
		trap 'umount mount; wait' EXIT
		timeout 30 sh -c 'until mountpoint -q mount; do sleep 0.05; done'
		(cd mount; `+makeBin+`; touch -d @1500000000 tool)`).OK()

	m := r.Mount("--grant", mintFull(r))
	m.Sh("stat -c %a bin/tool rclone/tool").Prints("644\n644")
	before := r.Keys("")

	t.Run("keeps to the grant", func(t *testing.T) {
		r := r.For(t)
		r.Grantfs("ws", "reindex", "--grant", mintFull(r, "--mode", "review")).Exits(1, "does not write to it directly")
		r.Grantfs("ws", "reindex", "--workspace", rig.Workspace, "absent").Exits(1, "not found")
		narrow := r.Mint("--read", "bin", "--write", "bin/private", "--deny", "link")
		result := r.Grantfs("ws", "reindex", "--json", "--grant", narrow).Exits(1, "the grant may not change them")
		if out := result.String(); !strings.Contains(out, "bin/private/key") || strings.Contains(out, "link") || strings.Contains(out, "rclone") {
			t.Errorf("the result is %s", out)
		}
		inMount(r, "bin", "stat -c %A tool link private/key").Prints("-rw-r--r--\n-rw-r--r--\n-rw-------")
	})

	if out := reindex().Exits(0, "corrected 6").OK(); !strings.Contains(out, "bin/link -> tool") {
		t.Errorf("the corrections are %s", out)
	}
	reindex().Exits(0, "corrected 0")
	r.Eventually("a live mount to follow", func() bool { return m.Sh("stat -c %a bin/tool rclone/tool").OK() == "755\n755" })
	m.Unmount().OK()
	inMount(r, "bin", showBin+"; stat -c %a private; stat -c %Y tool").Prints(bin + "\n700\n1500000000")
	inMount(r, "rclone", "stat -c '%a %.2Y' tool; stat -c %a private/key; readlink link.rclonelink").Prints("755 1500000000.25\n600\ntool")
	inMount(r, "plain", "stat -c '%a %.2Y' tool").Prints("644 1500000000.25")
	wantKeys(t, r, withoutReserved(before)...)

	t.Run("an undo brings another tool's mode back", func(t *testing.T) {
		r := r.For(t)
		inMount(r, "", "echo more >> rclone/tool; chmod 600 rclone/tool").OK()
		r.Grantfs("runs", "undo", "last").OK()
		inMount(r, "", "stat -c %a rclone/tool").Prints("755")
	})
	t.Run("rebuilds an index that is lost", func(t *testing.T) {
		r := r.For(t)
		importBin(r)
		for _, key := range r.Keys("team/ws/.grantfs/index/") {
			r.Delete(key)
		}
		r.Grantfs("ws", "reindex", "--grant", mintFull(r), "team").Exits(0, "corrected 3")
		inMount(r, "", "cd team/ws/bin; "+showBin).Prints(bin)
	})
}

func withoutReserved(keys []string) (files []string) {
	for _, key := range keys {
		if !strings.Contains(key, ".grantfs/") {
			files = append(files, key)
		}
	}
	return files
}
