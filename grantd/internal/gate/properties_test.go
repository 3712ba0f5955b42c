package gate_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// properties are what the SDK is told of an object. Of its ACL there is only who may read it.
type properties struct{ kmsKey, class, tags, readers string }

const everyone = "http://acs.amazonaws.com/groups/global/AllUsers"

// furnishedBench is a bench whose objects can have properties. None of the servers has ACLs, so for MinIO the proxy
// keeps those.
type furnishedBench struct {
	*bench
	// all has each property that the store can keep.
	all     properties
	readers sync.Map
}

func newFurnishedBench(t *testing.T, kind s3server.Kind) *furnishedBench {
	b := &furnishedBench{bench: newBenchOn(t, kind), all: properties{tags: "team=a b+c"}}
	if kind != s3server.MinIO {
		return b
	}
	b.all.kmsKey, b.all.class, b.all.readers = s3server.KMSKey, "REDUCED_REDUNDANCY", everyone
	key := func(e s3proxy.Exchange) string { return strings.TrimPrefix(e.Request.URL.Path, "/"+b.ws.Bucket+"/") }
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		b.readers.Store(key(e), strings.Trim(strings.TrimPrefix(e.Request.Header.Get("X-Amz-Grant-Read"), "uri="), `"`))
		e.Forward()
	}, s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Create))
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		grants := "<Grant><Grantee><ID>owner</ID></Grantee><Permission>FULL_CONTROL</Permission></Grant>"
		if uri := b.readersOf(key(e)); uri != "" {
			grants += "<Grant><Grantee><URI>" + uri + "</URI></Grantee><Permission>READ</Permission></Grant>"
		}
		fmt.Fprintf(e.Writer, "<AccessControlPolicy><Owner><ID>owner</ID></Owner><AccessControlList>%s</AccessControlList></AccessControlPolicy>", grants)
	}, s3proxy.Is(s3proxy.ACL))
	return b
}

func (b *furnishedBench) readersOf(key string) string {
	uri, _ := b.readers.LoadOrStore(key, "")
	return uri.(string)
}

// putWith writes a file as another tool would, and returns its version.
func (b *furnishedBench) putWith(path, content string, p properties) string {
	in := &s3.PutObjectInput{Bucket: &b.ws.Bucket, Key: new(b.ws.Key(path)), Body: strings.NewReader(content), StorageClass: types.StorageClass(p.class)}
	if p.tags != "" {
		in.Tagging = new(strings.NewReplacer(" ", "%20", "+", "%2B").Replace(p.tags))
	}
	if p.kmsKey != "" {
		in.ServerSideEncryption, in.SSEKMSKeyId = types.ServerSideEncryptionAwsKms, &p.kmsKey
	}
	b.readers.Store(*in.Key, p.readers)
	must(b.S3.SDK().PutObject(b.ctx, in))
	return b.object(path).ETag
}

func (b *furnishedBench) propertiesAt(key string) properties {
	head := must(b.S3.SDK().HeadObject(b.ctx, &s3.HeadObjectInput{Bucket: &b.ws.Bucket, Key: &key}))
	p := properties{
		kmsKey: strings.TrimPrefix(aws.ToString(head.SSEKMSKeyId), "arn:aws:kms:"),
		class:  strings.TrimPrefix(string(head.StorageClass), "STANDARD"), readers: b.readersOf(key),
	}
	var tags []string
	for _, tag := range must(b.S3.SDK().GetObjectTagging(b.ctx, &s3.GetObjectTaggingInput{Bucket: &b.ws.Bucket, Key: &key})).TagSet {
		tags = append(tags, *tag.Key+"="+*tag.Value)
	}
	p.tags = strings.Join(slices.Sorted(slices.Values(tags)), "&")
	return p
}

func (b *furnishedBench) expectProperties(when, path string, want properties) {
	b.t.Helper()
	if got := b.propertiesAt(b.ws.Key(path)); got != want {
		b.t.Errorf("%s in %s, %s has %+v, want %+v", when, b.ws.Prefix, path, got, want)
	}
}

// expectCopiesProtected checks that the copies in the reserved area are as encrypted as their originals, and nothing else.
func (b *furnishedBench) expectCopiesProtected() {
	b.t.Helper()
	for _, key := range slices.Concat(b.reserved("history"), b.reserved("held"), b.reserved("forks")) {
		if got := b.propertiesAt(key); !strings.Contains(key, "/log/") && got != (properties{kmsKey: b.all.kmsKey}) {
			b.t.Errorf("%s has %+v", key, got)
		}
	}
}

func onStoresWithProperties(t *testing.T, test func(b *furnishedBench)) {
	for _, kind := range []s3server.Kind{s3server.Versitygw, s3server.MinIO} {
		t.Run(string(kind), func(t *testing.T) { test(newFurnishedBench(t, kind)) })
	}
}

// rewrites are the ways to write the file f again, each of which leaves it at the path of its first edit.
var rewrites = map[string]func(version string, size int) []edit{
	"chmod": func(v string, size int) []edit {
		return []edit{putOf("f", v, stored("f", v, 0, size)).with(func(c *api.Change) { c.Attr.Mode |= 0o111 })}
	},
	"replace": func(v string, _ int) []edit { return []edit{writeOf("f", v, "new")} },
	"append": func(v string, size int) []edit {
		return []edit{putOf("f", v, stored("f", v, 0, size), inline(1)).sending("!")}
	},
	"rename": func(v string, size int) []edit {
		return []edit{putOf("g", "", stored("f", v, 0, size)), deleteOf("f", v)}
	},
}

func TestRewritingAndUndoingKeepProperties(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		for name, rewrite := range rewrites {
			for _, content := range []string{"old", noise(1, 9*mib)} {
				b.ws.Prefix = fmt.Sprint(name, len(content))
				run, edits := b.start(everything), rewrite(b.putWith("f", content, b.all), len(content))
				b.commit(run, api.Published, edits...)
				b.expectProperties("after the cut", edits[0].Path, b.all)
				b.undo(run, false)
				b.expectPlain(map[string]string{"f": content})
				b.expectProperties("after the undo", "f", b.all)
				b.expectCopiesProtected()
			}
		}
	})
}

func TestHeldChangesKeepProperties(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		for name, rewrite := range rewrites {
			b.ws.Prefix = name
			run, edits := b.start(reviewed), rewrite(b.putWith("f", "old", b.all), 3)
			path, held := edits[0].Path, b.commit(run, api.Held, edits...)[0].Version
			b.commit(run, api.Held, putOf("last", "", stored(path, held, 0, 3)), deleteOf(path, held))
			b.expectCopiesProtected()
			must(b.Review.Apply(b.ctx, b.start(everything), api.HeldRequest{Run: run.ID}))
			b.expectProperties("after the apply", "last", b.all)
		}
	})
}

func TestForksAndMergesKeepProperties(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		for name, rewrite := range rewrites {
			for _, replacedSince := range []bool{false, true} {
				b.ws.Prefix = fmt.Sprint(name, "-", replacedSince)
				base, main := b.putWith("f", "old", b.all), b.start(everything)
				run, edits := b.fork(main), rewrite(base, 3)
				if replacedSince {
					b.commit(main, api.Published, writeOf("f", base, "other"))
				}
				path, version := edits[0].Path, b.commit(run, api.Published, edits...)[0].Version
				b.commit(run, api.Published, putOf("last", "", stored(path, version, 0, 3)), deleteOf(path, version))
				b.expectCopiesProtected()
				must(b.Review.Merge(b.ctx, main, []*ledger.Fork{b.forkOf(run)}, api.MergeRequest{Theirs: []string{""}}))
				if got := b.propertiesAt(b.ws.Key("last")); got.kmsKey != b.all.kmsKey {
					b.t.Errorf("after the merge in %s the file has %+v", b.ws, got)
				}
			}
		}
	})
}

func TestRollbackKeepsProperties(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		for name, rewrite := range rewrites {
			b.ws.Prefix = name
			// The version that is put back is the run's own, for which history has only a spare copy.
			run, content := b.start(everything), noise(1, mib/2)
			base := b.commit(run, api.Published, writeOf("f", b.putWith("f", "first", b.all), content))[0].Version
			b.put("locked/", "")
			lock := b.refuseDeletion("locked/") // which is a cut's last step
			edits := append(rewrite(base, len(content)), rmdirOf("locked"))
			b.S3.Proxy.Forget()
			b.sendUntilDone(run, parcelOf(edits...))
			if b.S3.Proxy.Count(s3proxy.Is(s3proxy.Put, s3proxy.Copy), inWorkspace) < 2 {
				b.t.Errorf("%s was not published and put back", name)
			}
			b.expectPlain(map[string]string{"f": content, "locked/": ""})
			b.expectProperties("after the rollback", "f", b.all)
			lock.Remove()
		}
	})
}

func TestWhosePropertiesARenameOverAFileLeaves(t *testing.T) {
	t.Parallel()
	b := newFurnishedBench(t, s3server.MinIO)
	run := b.start(everything)
	over := func(from, version, to string) {
		b.commit(run, api.Published, putOf(to, b.putWith(to, "old", b.all), stored(from, version, 0, 3)), deleteOf(from, version))
	}
	over("tmp", b.commit(run, api.Published, writeOf("tmp", "", "new"))[0].Version, "saved")
	b.expectProperties("after an editor's save", "saved", b.all)
	over("private", b.putWith("private", "new", properties{tags: "own=1"}), "public")
	b.expectProperties("after a rename", "public", properties{kmsKey: b.all.kmsKey, tags: "own=1"})
	b.commit(run, api.Published, putOf("copy", "", stored("saved", b.object("saved").ETag, 0, 3)))
	b.expectProperties("after a copy", "copy", properties{kmsKey: b.all.kmsKey})
}

// renameMany puts a directory of small files, of which the first has own, and returns the changes that rename it.
func (b *furnishedBench) renameMany(files int, own properties) (edits []edit, sources []api.Source) {
	for i := range files {
		from, content := fmt.Sprint("old/", i), fmt.Sprintf("file %03d", i)
		version := b.putWith(from, content, own)
		edits = append(edits, putOf(fmt.Sprint("new/", i), "", stored(from, version, 0, len(content))), deleteOf(from, version))
		sources, own = append(sources, api.Source{Path: from, Version: version}), properties{}
	}
	return edits, sources
}

func TestFileWithPropertiesStaysOutOfBundlesAndPacks(t *testing.T) {
	t.Parallel()
	b := newFurnishedBench(t, s3server.MinIO)
	edits, _ := b.renameMany(70, b.all)
	run := b.start(everything)
	b.commit(run, api.Published, edits...)
	b.expectProperties("after the cut", "new/0", b.all)
	b.expectProperties("after the cut", "new/1", properties{})
	b.restart() // which waits for the packs
	var unencrypted string
	for _, key := range b.S3.Keys(t, b.ws.Bucket, b.ws.Key(grant.Reserved+"/")) {
		if !strings.Contains(key, "/index/") && b.propertiesAt(key).kmsKey == "" {
			unencrypted += string(must(b.S3.Direct.ReadAll(b.ctx, b.ws.Bucket, key)))
		}
	}
	expectEqual(t, "unencrypted copies", []int{strings.Count(unencrypted, "file 000"), strings.Count(unencrypted, "file 001")}, []int{0, 2})
	b.undo(run, false)
	b.expectProperties("after the undo", "old/0", b.all)
}

func TestListedAndPinnedFilesKeepProperties(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		for _, pinned := range []bool{false, true} {
			b.ws.Prefix = fmt.Sprint("pinned-", pinned)
			edits, sources := b.renameMany(20, b.all) // enough to be listed, and too few for a bundle
			run := b.start(everything)
			if pinned {
				check(b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: sources}))
			}
			b.commit(run, api.Published, edits...)
			b.expectProperties("after the cut", "new/0", b.all)
			b.expectProperties("after the cut", "new/1", properties{})
			b.undo(run, false)
			b.expectProperties("after the undo", "old/0", b.all)
		}
	})
}

func TestTagsThatFitNoNoteSurviveAnUndo(t *testing.T) {
	t.Parallel()
	onStoresWithProperties(t, func(b *furnishedBench) {
		var tags []string
		for i := range 10 {
			tags = append(tags, fmt.Sprint(i, "=", strings.Repeat("x", 250)))
		}
		own := b.all
		own.tags = strings.Join(tags, "&")
		run := b.start(everything)
		b.commit(run, api.Published, deleteOf("f", b.putWith("f", "old", own)))
		b.undo(run, false)
		b.expectProperties("after the undo", "f", own)
	})
}

func TestPropertiesCostARenameNoRequest(t *testing.T) {
	t.Parallel()
	const files = 100
	for _, kind := range []s3server.Kind{s3server.Versitygw, s3server.MinIO} {
		b := &furnishedBench{bench: newBenchOn(t, kind)} // with no ACLs
		for _, pinned := range []bool{false, true} {
			b.ws.Prefix = fmt.Sprint("pinned-", pinned)
			edits, sources := b.renameMany(files, properties{})
			b.probed()
			run := b.start(everything)
			if pinned {
				check(b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: sources}))
			}
			b.commit(run, api.Published, edits...)
			if n := b.S3.Proxy.Count(); n > 2*files+25 {
				t.Errorf("%s, %s: a read and a write for each of %d files came to %d requests", kind, b.ws.Prefix, files, n)
			}
		}
	}
}

func TestBytesUnderAnUnusableKeyAreNotCopied(t *testing.T) {
	t.Parallel()
	b := newFurnishedBench(t, s3server.MinIO)
	own := properties{kmsKey: s3server.KMSKey}
	edited, replaced := b.putWith("edited", "old", own), b.putWith("replaced", "old", own)
	b.S3.Proxy.Heal()
	b.S3.Proxy.Inject(s3proxy.Refuse(http.StatusForbidden, "AccessDenied", "not authorized to perform: kms:GenerateDataKey"),
		func(r s3proxy.Request) bool { return r.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") != "" })
	for _, run := range []*access.Run{b.start(everything), b.start(reviewed)} {
		results := b.sendUntilDone(run, parcelOf(
			putOf("edited", edited, stored("edited", edited, 0, 3), inline(1)).sending("!"), writeOf("replaced", replaced, "new")))
		b.expectOutcomes(results, api.Lost, api.Held)
		expectSays(t, results[0].Reason, "kms:GenerateDataKey", "KMS key")
		b.expectHeld(run, map[string]string{"edited": "\x00\x00\x00!", "replaced": "new"})
	}
	b.expectPlain(map[string]string{"edited": "old", "replaced": "old"})
}
