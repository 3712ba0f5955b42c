package storage

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Conditions says which conditions a store enforces. Stores differ in this, and silently ignore the others.
type Conditions struct {
	// Write covers Put and Complete.
	Write bool
	// CopySource covers the version that Copy and CopyPart read; CopyTarget covers the key that Copy writes.
	CopySource, CopyTarget bool
	Delete, DeleteMany     bool
	// Sums covers the parts of an upload that is Summed.
	Sums bool
	Features
}

// CanCopy reports whether the store can be trusted to copy just the version o. Some take part of a key that looks like a
// query for one, even when it is escaped.
func (c Conditions) CanCopy(o Object) bool {
	return (c.CopySource || o.ETag == "") && !strings.Contains(o.Key, "?versionId=")
}

const (
	probeText = "grantfs checks which conditions this store enforces\n"
	wrongETag = "00000000000000000000000000000000"
)

// Probe finds out which conditions the store enforces, and which features the bucket has. It writes and removes keys that
// start with prefix. If it fails it may leave objects and uploads there. If it reports strays it may have left uploads.
func (s *Store) Probe(ctx context.Context, bucket, prefix string) (found Conditions, strays bool, err error) {
	bare := s.bareETags.Load()
	found, strays, err = (&prober{Store: s, bucket: bucket, prefix: prefix}).run(ctx)
	if err != nil || s.bareETags.Load() == bare {
		return found, strays, err
	}
	found, more, err := (&prober{Store: s, bucket: bucket, prefix: prefix + "bare-"}).run(ctx)
	return found, strays || more, err
}

// prober is one probe. Each trial has keys of its own, because Garage drops an upload whose key is written meanwhile.
type prober struct {
	*Store
	bucket, prefix string
	// source is an object that trials only read.
	source func() (Object, error)

	mu      sync.Mutex
	keys    []Object
	uploads []Upload
	strays  bool
}

func (p *prober) run(ctx context.Context) (found Conditions, strays bool, err error) {
	p.source = sync.OnceValues(func() (Object, error) { return p.putNew(ctx) })
	var put, completeAbsent, completeStale, completeCurrent, copied, partCopied bool
	var trials errgroup.Group
	for passed, trial := range map[*bool]func(context.Context) (bool, error){
		&put: p.tryPut, &completeAbsent: p.tryComplete(absent), &completeStale: p.tryComplete(stale), &completeCurrent: p.tryComplete(current),
		&copied: p.tryCopySource, &partCopied: p.tryPartSource, &found.CopyTarget: p.tryCopyTarget,
		&found.Delete: p.tryDelete, &found.DeleteMany: p.tryDeleteMany, &found.Sums: p.trySums,
	} {
		trials.Go(func() (err error) {
			*passed, err = trial(ctx)
			if unsupported(err) {
				*passed, err = false, nil
			}
			return err
		})
	}
	trials.Go(func() (err error) {
		found.Features, err = p.features(ctx)
		return err
	})
	if err := trials.Wait(); err != nil {
		return Conditions{}, true, err
	}
	found.Write, found.CopySource = put && completeAbsent && completeStale && completeCurrent, copied && partCopied

	var cleanup errgroup.Group
	cleanup.Go(func() error { return errOf(p.DeleteMany(ctx, p.bucket, p.keys)) })
	for _, u := range p.uploads {
		cleanup.Go(func() error { return p.Abort(ctx, u) })
	}
	err = cleanup.Wait()
	return found, err != nil || p.strays, err
}

// unsupported reports whether the store does not know a request, or does not take it in this form.
func unsupported(err error) bool {
	return Refused(err) && (statusOf(err) == http.StatusNotImplemented || statusOf(err) == http.StatusBadRequest)
}

// newKey returns a key that no other trial has, and that is cleared in the end.
func (p *prober) newKey() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := p.prefix + strconv.Itoa(len(p.keys))
	p.keys = append(p.keys, Object{Key: key})
	return key
}

func (p *prober) putNew(ctx context.Context) (Object, error) { return p.putNewWith(ctx, Properties{}) }

func (p *prober) putNewWith(ctx context.Context, own Properties) (o Object, err error) {
	o.Key = p.newKey()
	o.ETag, err = p.Put(ctx, p.bucket, o.Key, []byte(probeText), Header{Own: own}, Condition{})
	return o, err
}

// start begins an upload that is aborted in the end.
func (p *prober) start(ctx context.Context, key string, summed bool) (Upload, error) {
	u := Upload{Bucket: p.bucket, Key: key, Summed: summed}
	strays, err := p.StartUpload(ctx, &u, Header{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.strays = p.strays || strays
	if err == nil {
		p.uploads = append(p.uploads, u)
	}
	return u, err
}

// conditionCase is a condition that a trial puts on an existing object. Only current is true of it.
type conditionCase int

const (
	absent conditionCase = iota // the key holds nothing
	stale
	current
)

func (c conditionCase) of(o Object) Condition {
	return [...]Condition{absent: {Absent: true}, stale: {ETag: wrongETag}, current: {ETag: o.ETag}}[c]
}

// enforces reports whether the store refuses request under each condition that is false of o, and accepts it under the
// true one. That has to come last, since it changes o.
func (p *prober) enforces(ctx context.Context, o Object, request func(Condition) error, cases ...conditionCase) (bool, error) {
	for _, m := range cases {
		err := request(m.of(o))
		if m == current && Gone(err) { // a request that was repeated after a lost reply finds its own change
			now := p.checkVersion(ctx, p.bucket, o.Key, o.ETag)
			if Gone(now) {
				return true, nil
			}
			err = cmp.Or(now, err)
		}
		refused := errors.Is(err, ErrChanged)
		if err != nil && !refused {
			return false, err
		}
		if refused == (m == current) {
			return false, nil
		}
	}
	return true, nil
}

// tryOnNew calls enforces for a request on a new object.
func (p *prober) tryOnNew(ctx context.Context, request func(key string, c Condition) error, cases ...conditionCase) (bool, error) {
	o, err := p.putNew(ctx)
	if err != nil {
		return false, err
	}
	return p.enforces(ctx, o, func(c Condition) error { return request(o.Key, c) }, cases...)
}

// tryPut also finds out whether the store takes a true condition only without its quotes.
func (p *prober) tryPut(ctx context.Context) (bool, error) {
	return p.tryOnNew(ctx, func(key string, c Condition) error {
		_, err := p.Put(ctx, p.bucket, key, []byte(probeText), Header{}, c)
		if c.Absent || c.ETag == wrongETag || !errors.Is(err, ErrChanged) || p.bareETags.Load() {
			return err
		}
		c.bare = true
		_, err = p.Put(ctx, p.bucket, key, []byte(probeText), Header{}, c)
		if err == nil {
			p.bareETags.Store(true)
		}
		return err
	}, absent, stale, current)
}

// tryComplete takes only one case, because a store may drop an upload that it has refused to complete.
func (p *prober) tryComplete(m conditionCase) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		return p.tryOnNew(ctx, func(key string, c Condition) error {
			u, err := p.start(ctx, key, false)
			if err != nil {
				return err
			}
			part, err := p.PutPart(ctx, u, 0, []byte(probeText))
			if err != nil {
				return err
			}
			return errOf(p.Complete(ctx, u, []Part{part}, 0, c))
		}, m)
	}
}

func (p *prober) tryCopyTarget(ctx context.Context) (bool, error) {
	return p.tryOnNew(ctx, func(key string, c Condition) error {
		source, err := p.source()
		if err != nil {
			return err
		}
		return errOf(p.Copy(ctx, p.bucket, key, Object{Key: source.Key}, Header{}, c))
	}, absent, stale, current)
}

func (p *prober) tryCopySource(ctx context.Context) (bool, error) {
	source, err := p.source()
	if err != nil {
		return false, err
	}
	key := p.newKey()
	return p.enforces(ctx, source, func(c Condition) error {
		return errOf(p.Copy(ctx, p.bucket, key, Object{Key: source.Key, ETag: c.ETag}, Header{}, Condition{}))
	}, stale, current)
}

// tryPartSource tries no true condition, because some stores copy no part of an object so small.
func (p *prober) tryPartSource(ctx context.Context) (bool, error) {
	u, err := p.start(ctx, p.newKey(), false)
	if err != nil {
		return false, err
	}
	source, err := p.source()
	if err != nil {
		return false, err
	}
	return p.enforces(ctx, source, func(c Condition) error {
		return errOf(p.CopyPart(ctx, u, 0, Object{Key: source.Key, ETag: c.ETag}, 0, 0))
	}, stale)
}

func (p *prober) tryDelete(ctx context.Context) (bool, error) {
	return p.tryOnNew(ctx, func(key string, c Condition) error {
		return p.Delete(ctx, p.bucket, Object{Key: key, ETag: c.ETag})
	}, stale, current)
}

func (p *prober) tryDeleteMany(ctx context.Context) (bool, error) {
	return p.tryOnNew(ctx, func(key string, c Condition) error {
		changed, err := p.DeleteMany(ctx, p.bucket, []Object{{Key: key, ETag: c.ETag}})
		if len(changed) > 0 {
			return ErrChanged
		}
		return err
	}, stale, current)
}

func (p *prober) trySums(ctx context.Context) (bool, error) {
	u, err := p.start(ctx, p.newKey(), true)
	if err == nil {
		_, err = p.putPart(ctx, u, 0, []byte(probeText), 0)
	}
	if damaged(err) {
		return true, nil
	}
	return false, err
}

// features finds out which properties the bucket's objects can have. A refusal means that they cannot have that one.
func (p *prober) features(ctx context.Context) (f Features, err error) {
	source, err := p.source()
	if err != nil {
		return f, err
	}
	var trials errgroup.Group
	try := func(trial func() error) {
		trials.Go(func() error {
			if err := trial(); !Refused(err) {
				return err
			}
			return nil
		})
	}
	try(func() error {
		_, err := p.tags(ctx, p.bucket, source.Key)
		f.Tags = err == nil
		return err
	})
	try(func() error { return p.tryEncryption(ctx, source, &f) })
	try(func() error { return p.tryACL(ctx, source, &f) })
	err = trials.Wait()
	return f, err
}

func (p *prober) tryEncryption(ctx context.Context, plain Object, f *Features) error {
	o, err := p.Head(ctx, p.bucket, plain.Key)
	f.Default = o.encryption
	if err == nil && f.Default.Algorithm == "" {
		o, err = p.putNewWith(ctx, Properties{Encryption: Encryption{Algorithm: storeManaged}})
		if err == nil {
			o, err = p.Head(ctx, p.bucket, o.Key)
		}
	}
	f.Encrypts = o.encryption.Algorithm != "" || statusOf(err) == http.StatusForbidden
	return err
}

// tryACL writes an ACL that grants nothing new. It differs from the default, which S3 accepts even with ACLs switched off.
func (p *prober) tryACL(ctx context.Context, plain Object, f *Features) error {
	policy, err := p.accessPolicy(ctx, p.bucket, plain.Key)
	if err != nil || policy.owner == "" {
		return err
	}
	acl := privateTo(policy.owner)
	acl.ReadACP = acl.FullControl
	_, err = p.putNewWith(ctx, Properties{ACL: acl})
	// Where grantd may read ACLs and not write them, a file that has one is held rather than published without it.
	if !unsupported(err) {
		f.Owner = policy.owner
	}
	return err
}
