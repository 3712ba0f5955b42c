package integration

import (
	"crypto/md5" //nolint:gosec // what an ETag is without SSE-KMS
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

const awsKey = s3server.KMSKey

// awsActions has what AWS documents each operation to need, on objects that may have tags, ACLs and SSE-KMS.
var awsActions = map[s3proxy.Op]string{
	s3proxy.List:       "s3:ListBucket",
	s3proxy.Uploads:    "s3:ListBucketMultipartUploads",
	s3proxy.Head:       "s3:GetObject",
	s3proxy.Get:        "s3:GetObject kms:Decrypt",
	s3proxy.Tags:       "s3:GetObjectTagging",
	s3proxy.ACL:        "s3:GetObjectAcl",
	s3proxy.Put:        "s3:PutObject kms:GenerateDataKey s3:PutObjectTagging s3:PutObjectAcl",
	s3proxy.Create:     "s3:PutObject kms:GenerateDataKey",
	s3proxy.Part:       "s3:PutObject kms:Decrypt",
	s3proxy.PartCopy:   "s3:GetObject s3:PutObject kms:Decrypt",
	s3proxy.Complete:   "s3:PutObject",
	s3proxy.Abort:      "s3:AbortMultipartUpload",
	s3proxy.Delete:     "s3:DeleteObject",
	s3proxy.DeleteMany: "s3:DeleteObject",
	s3proxy.Copy: "s3:GetObject s3:PutObject kms:Decrypt kms:GenerateDataKey " +
		"s3:GetObjectTagging s3:PutObjectTagging s3:GetObjectAnnotation s3:PutObjectAnnotation",
}

type awsPolicy struct {
	Version   string
	Statement []awsStatement
}

type awsStatement struct {
	Sid, Effect, Resource string
	Action                []string
}

func awsFile[T any](r *rig.Rig, name string) (value T) {
	text := r.ReadFile(filepath.Join(rig.Source(), "docs/deploy/aws", name))
	decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "BUCKET", rig.Bucket)))
	decoder.DisallowUnknownFields()
	r.Check(decoder.Decode(&value))
	return value
}

// awsMoveToMinIO gives the rig a store that, as AWS does, enforces policies and has SSE-KMS. grantd gets the rights of policy.
func awsMoveToMinIO(t *testing.T, r *rig.Rig, policy awsPolicy) {
	const address = "127.0.0.1:9901"
	server, err := s3server.Define(s3server.MinIO, r.TempDir(), address)
	r.Check(err)
	minio := r.Command(server.Args...)
	minio.Env = server.Env
	minio.Start()
	endpoint, root := "http://"+address, credentials.NewStaticCredentialsProvider(rig.AccessKey, rig.SecretKey, "")
	own := r.S3
	t.Cleanup(func() { r.S3 = own }) // the rig looks for leftovers once MinIO has gone
	r.S3 = s3.New(s3.Options{BaseEndpoint: &endpoint, Region: "us-east-1", UsePathStyle: true, Credentials: root})
	r.Eventually("MinIO to start", func() bool {
		_, err := r.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new(rig.Bucket)})
		return err == nil
	})
	text, err := json.Marshal(policy)
	r.Check(err)
	var role *sts.AssumeRoleOutput
	r.Eventually("MinIO to give out a role", func() bool {
		role, err = sts.New(sts.Options{BaseEndpoint: &endpoint, Region: "us-east-1", Credentials: root}).AssumeRole(t.Context(),
			&sts.AssumeRoleInput{RoleArn: new("arn:aws:iam::0:role/grantd"), RoleSessionName: new("grantd"), Policy: new(string(text))})
		return err == nil
	})
	r.Proxy.Close()
	r.Proxy = s3proxy.New(endpoint)
	r.Grantd.Args = []string{"grantd", "serve", "--store", r.Proxy.URL}
	r.Grantd.Env = append(r.StoreEnv(), "AWS_ACCESS_KEY_ID="+*role.Credentials.AccessKeyId,
		"AWS_SECRET_ACCESS_KEY="+*role.Credentials.SecretAccessKey, "AWS_SESSION_TOKEN="+*role.Credentials.SessionToken)
	r.Grantd.Restart()
}

func TestAWSSetUp(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "kms_key: " + awsKey})
	r.Command("grantd", "serve", "--store", "builtin").Run().Exits(1, "cannot encrypt")
	r.Sh("/", `echo plain | grantfs ws put --workspace s3://demo a`).Fails("the store ignores the request to encrypt")
	if keys := r.Keys(""); len(keys) > 0 {
		t.Errorf("a store that does not encrypt got %q", keys)
	}

	policy := awsFile[awsPolicy](r, "iam-policy.json")
	// The first two statements are all that objects without tags need, and MinIO gives its key to anyone.
	awsMoveToMinIO(t, r, awsPolicy{policy.Version, policy.Statement[:2]})
	_, err := r.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("other")})
	r.Check(err)
	r.Grantfs("ws", "ls", "--workspace", "s3://other").Fails("rights on the bucket")

	// Each kind of write. Here the same bytes never get the same ETag twice, not even in a copy.
	m, token := mountAll(r)
	m.Sh(`mkdir empty; for i in $(seq 10); do echo $i > small$i; done; chmod 755 small1; ln -s small1 link
		head -c 20M /dev/urandom > large; grantfs sync; sha256sum <large >/run/large.sum`).OK()
	m.Unmount().OK()
	writes := s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Create, s3proxy.Complete) // grantd lists uploads to find one whose id was lost
	r.Proxy.Inject(s3proxy.LostReply, writes, s3proxy.Not(s3proxy.Key("/probe/")), s3proxy.Once())
	m = r.Mount("--grant", token)
	m.Sh(`mv small2 moved; echo new > small3; rm small4 small5; chmod 600 small6; echo more >> large`).OK()
	m.Unmount().OK()
	r.Proxy.Heal()
	r.Holds("moved", "2\n")
	r.Grantfs("runs", "undo", "last").OK()
	m, _ = mountAll(r, "--mode", "review")
	m.Sh(`echo applied > small7; echo waiting > small8`).OK()
	m.Unmount().OK()
	held := lastRun(r).ID
	r.Grantfs("runs", "apply", held, "small7").OK()
	r.Grantfs("receipt", "get", held).OK()
	intact := func(r *rig.Rig) {
		r.EmptyCache()
		m := r.Mount("--grant", token)
		m.Sh(`sha256sum <large | cmp - /run/large.sum; test -x small1 -a -d empty -a -L link -a ! -e moved
			echo $(cat link small[2-8])`).Prints("1 2 3 4 5 6 applied 8")
		m.Unmount().OK()
	}
	intact(r)

	t.Run("the policy has what grantd needs and no more", func(t *testing.T) { awsCheckPolicy(t, r, policy) })
	t.Run("every object is encrypted", func(t *testing.T) { awsCheckEncryption(t, r.For(t)) })
	t.Run("the lifecycle rules lose nothing that lasts", func(t *testing.T) {
		r := r.For(t)
		for _, rule := range awsFile[types.BucketLifecycleConfiguration](r, "lifecycle.json").Rules {
			keys := r.Keys(*rule.Filter.Prefix)
			if len(keys) == 0 {
				t.Errorf("the rule %s covers nothing", *rule.ID)
			}
			for _, key := range keys {
				if rule.Expiration != nil && aws.ToInt32(rule.Expiration.Days) > 0 {
					r.Delete(key)
				}
			}
		}
		r.Grantd.Restart()
		intact(r)
		r.Grantfs("runs", "apply", held).OK()
		r.Holds("small8", "waiting\n")
		if len(r.Keys(".grantfs/receipts/"+held)) == 0 {
			t.Error("the receipts are gone")
		}
	})
}

func awsCheckPolicy(t *testing.T, r *rig.Rig, policy awsPolicy) {
	var allowed []string
	needed := []string{"s3:GetEncryptionConfiguration"} // which grantd asks for only without kms_key
	unused := maps.Clone(awsActions)
	for _, request := range r.Proxy.Requests() {
		if awsActions[request.Op] == "" {
			t.Errorf("the policy does not provide for %v", request)
		}
		needed = append(needed, strings.Fields(awsActions[request.Op])...)
		delete(unused, request.Op)
	}
	for _, s := range policy.Statement {
		allowed = append(allowed, s.Action...)
	}
	slices.Sort(needed)
	slices.Sort(allowed)
	needed = slices.Compact(needed)
	if !slices.Equal(needed, allowed) || len(unused) > 0 {
		t.Errorf("grantd needs %q and is allowed %q; it never made %q", needed, allowed, slices.Sorted(maps.Keys(unused)))
	}
}

func awsCheckEncryption(t *testing.T, r *rig.Rig) {
	for _, request := range r.Proxy.Requests() {
		makes := s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Create)(request) // AWS refuses the header on the others
		if named := request.Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") == awsKey; named != makes {
			t.Errorf("%v names the key: %v", request, named)
		}
	}
	for _, key := range slices.Concat(r.Keys(""), r.Keys(".grantfs/")) {
		head, err := r.S3.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: new(rig.Bucket), Key: &key})
		if _, merged := errors.AsType[*types.NotFound](err); merged && strings.HasPrefix(key, ".grantfs/index/") {
			continue
		}
		r.Check(err)
		if head.ServerSideEncryption != types.ServerSideEncryptionAwsKms {
			t.Errorf("%s is not encrypted", key)
		}
		if key == "small1" && strings.Contains(*head.ETag, fmt.Sprintf("%x", md5.Sum([]byte("1\n")))) { //nolint:gosec // as above
			t.Error("the store's ETags are MD5s, so this test shows too little")
		}
	}
}
