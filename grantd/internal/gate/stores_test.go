package gate_test

import (
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// writeInEveryWay publishes with each request that makes an object: whole, in parts that are sent or copied, and by a copy.
func (b *bench) writeInEveryWay() {
	b.t.Helper()
	run, large := b.start(everything), noise(1, 17*mib)
	first := b.sendUntilDone(run, parcelOf(writeOf("small", "", "1"), writeOf("large", "", large), writeOf("gone", "", "1"), mkdirOf("hollow", true)))
	small, base := first[0].Version, first[1].Version
	results := b.sendUntilDone(run, parcelOf(
		putOf("large", base, stored("large", base, 0, 6*mib), inline(1), stored("large", base, 6*mib+1, 11*mib-1)).sending("!"),
		writeOf("small", small, "2"), deleteOf("gone", first[2].Version)))
	b.expectOutcomes(results, api.Published, api.Published, api.Published)
	b.expectPlain(map[string]string{"small": "2", "large": large[:6*mib] + "!" + large[6*mib+1:], "hollow/": ""})
	b.expectNoUploads()
}

func TestBucketWithObjectLock(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.MinIO)
	b.ws.Bucket += "-locked"
	must(b.S3.SDK().CreateBucket(b.ctx, &s3.CreateBucketInput{Bucket: &b.ws.Bucket, ObjectLockEnabledForBucket: new(true)}))
	must(b.S3.SDK().PutObjectLockConfiguration(b.ctx, &s3.PutObjectLockConfigurationInput{
		Bucket: &b.ws.Bucket, ObjectLockConfiguration: &types.ObjectLockConfiguration{
			ObjectLockEnabled: types.ObjectLockEnabledEnabled,
			Rule:              &types.ObjectLockRule{DefaultRetention: &types.DefaultRetention{Mode: types.ObjectLockRetentionModeCompliance, Days: new(int32(1))}},
		},
	}))
	// MinIO checks a checksum that it gets. Only AWS insists on one.
	const message = "Content-MD5 OR x-amz-checksum- HTTP header is required for Put Object requests with Object Lock parameters"
	rule := b.S3.Proxy.Inject(s3proxy.Refuse(http.StatusBadRequest, "InvalidRequest", message), s3proxy.Is(s3proxy.Put, s3proxy.Part),
		func(r s3proxy.Request) bool {
			return r.Header.Get("Content-Md5")+r.Header.Get("X-Amz-Checksum-Crc32") == ""
		})
	b.writeInEveryWay()
	if rule.Hits() > 0 {
		t.Errorf("%d requests lacked a checksum", rule.Hits())
	}
}

func TestPolicyThatWantsTheEncryptionNamed(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []types.ServerSideEncryption{types.ServerSideEncryptionAes256, types.ServerSideEncryptionAwsKms} {
		b := newBenchOn(t, s3server.MinIO)
		if algorithm == types.ServerSideEncryptionAwsKms {
			must(b.S3.SDK().PutBucketEncryption(b.ctx, &s3.PutBucketEncryptionInput{
				Bucket: &b.ws.Bucket, ServerSideEncryptionConfiguration: &types.ServerSideEncryptionConfiguration{Rules: []types.ServerSideEncryptionRule{{
					ApplyServerSideEncryptionByDefault: &types.ServerSideEncryptionByDefault{SSEAlgorithm: algorithm, KMSMasterKeyID: new(s3server.KMSKey)},
				}}},
			}))
		}
		rule := b.S3.Proxy.Inject(denied, s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Create),
			func(r s3proxy.Request) bool { return r.Header.Get("X-Amz-Server-Side-Encryption") != string(algorithm) })
		b.probed()
		refused := rule.Hits()
		b.writeInEveryWay()
		if refused == 0 || rule.Hits() > refused {
			t.Errorf("%d requests of the probe did not name %s, and %d later ones", refused, algorithm, rule.Hits()-refused)
		}
	}
}

// wantEqualParts has the store refuse an upload as R2 does, and counts how often it has.
func (b *bench) wantEqualParts() (refusals *int) {
	var mu sync.Mutex
	sizes, refusals := map[string]map[int]int64{}, new(0)
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		query, size := e.Request.URL.Query(), e.Request.ContentLength
		if first, last, ok := strings.Cut(strings.TrimPrefix(e.Request.Header.Get("X-Amz-Copy-Source-Range"), "bytes="), "-"); ok {
			size = int64(must(strconv.Atoi(last)) - must(strconv.Atoi(first)) + 1)
		}
		mu.Lock()
		id := query.Get("uploadId")
		if sizes[id] == nil {
			sizes[id] = map[int]int64{}
		}
		parts, unequal := sizes[id], false
		if query.Has("partNumber") {
			parts[must(strconv.Atoi(query.Get("partNumber")))] = size
		} else {
			for n, size := range parts {
				unequal = unequal || size > parts[1] || size < parts[1] && n < len(parts)
			}
		}
		if unequal {
			*refusals++
		}
		mu.Unlock()
		if unequal {
			s3proxy.Refuse(http.StatusBadRequest, "InvalidPart", "All non-trailing parts must have the same length.")(e)
		} else {
			e.Forward()
		}
	}, s3proxy.Is(s3proxy.Part, s3proxy.PartCopy, s3proxy.Complete))
	return refusals
}

func TestStoreThatWantsEqualParts(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	refusals := b.wantEqualParts()
	for _, prefix := range []string{"first", "second"} {
		b.ws.Prefix = prefix
		b.S3.Proxy.Forget()
		b.writeInEveryWay()
	}
	expectEqual(t, "refused uploads", *refusals, 1)
	if b.S3.Proxy.Count(s3proxy.Is(s3proxy.PartCopy)) == 0 {
		t.Error("the store copied no part of a file that had one byte changed")
	}
}

func TestStoreThatRefusesATrueCondition(t *testing.T) {
	t.Parallel()
	failed := s3proxy.Status(http.StatusPreconditionFailed, "PreconditionFailed")
	writes := s3proxy.Is(s3proxy.Put, s3proxy.Complete, s3proxy.Delete)

	t.Run("in quotes, as Ceph has", func(t *testing.T) {
		b := newConditionalBench(t)
		b.S3.Proxy.Inject(failed, writes, func(r s3proxy.Request) bool { return strings.HasPrefix(r.Header.Get("If-Match"), `"`) })
		b.writeInEveryWay()
		base := b.put("raced", "base")
		b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), writes, b.at("raced"))
		b.expectOutcomes(b.sendUntilDone(b.start(everything), parcelOf(writeOf("raced", base, "mine"))), api.Held)
		expectEqual(t, "the raced file", b.plain()["raced"], "theirs")
	})
	t.Run("in any form", func(t *testing.T) {
		b := newConditionalBench(t)
		b.S3.Proxy.Inject(failed, writes, func(r s3proxy.Request) bool { return r.Header.Get("If-Match") != "" })
		_, err := b.send(b.start(everything), parcelOf(writeOf("f", "", "f")))
		b.expectCode(err, api.CodeDenied)
		b.opts.SoleWriter = true
		b.restart()
		b.writeInEveryWay()
	})
}

func TestEachBucketIsProbed(t *testing.T) {
	t.Parallel()
	b := newConditionalBench(t)
	b.probed()
	b.ws.Bucket += "-lax"
	b.S3.Proxy.Inject(s3proxy.StripConditions(storagetest.AccessKey, storagetest.SecretKey))
	_, err := b.send(b.start(everything), parcelOf(writeOf("f", "", "f")))
	b.expectCode(err, api.CodeDenied)
}

func TestSoleWriterLeavesTheCapturesIgnoreFileAlone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.S3.Proxy.Inject(s3proxy.StripConditions(storagetest.AccessKey, storagetest.SecretKey))
	b.Close()
	b.Gate = gate.New(b.S3.Store, b.ledger, gate.Options{SoleWriter: true})
	for _, want := range []string{"*\n", "the user's"} {
		run := b.start(everything)
		dir := path.Join(run.Claims.Outputs, grant.CaptureDir)
		p := parcelOf(writeOf(path.Join(dir, run.ID, "f"), "", "f"))
		p.Capture = true
		b.expectOutcomes(must(b.send(run, p)), api.Published)
		expectEqual(t, "the .gitignore", b.plain()[dir+"/.gitignore"], want)
		b.put(dir+"/.gitignore", "the user's")
	}
}
