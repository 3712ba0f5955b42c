package storage_test

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestListKeepsAwkwardKeysAcrossPages(t *testing.T) {
	srv := storagetest.Start(t)
	want := []string{"100%", "a b", "a%2Fb", "a&b<c>", "a+b", "d r/é+%41", "e\u0301", "line\nbreak", "q?x=1#y", "é", "\U0001F600"}
	for _, key := range want {
		srv.Put(t, "awkward", key, key)
	}
	var got []string
	err := srv.Store.Pages(t.Context(), "awkward", storage.Query{Limit: 2}, func(page storage.Page) error {
		for _, o := range page.Objects {
			buf := make([]byte, o.Size)
			if err := srv.Store.Get(t.Context(), "awkward", o.Key, o.ETag, 0, buf); err != nil || string(buf) != o.Key {
				t.Errorf("Get(%q) = %q, %v", o.Key, buf, err)
			}
			got = append(got, o.Key)
		}
		return nil
	})
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("listed %q, %v; want %q", got, err, want)
	}
	page, err := srv.Store.List(t.Context(), "awkward", storage.Query{Prefix: "d", Delimited: true})
	if err != nil || !slices.Equal(page.Prefixes, []string{"d r/"}) || time.Since(page.Began) > time.Minute {
		t.Fatalf("delimited page = %+v, %v", page, err)
	}
}

func TestGetGivesOneVersionOrAnError(t *testing.T) {
	srv := storagetest.Start(t)
	old := srv.Put(t, "versions", "f", "the first version")
	now := srv.Put(t, "versions", "f", "the second")
	for _, store := range []string{"honours If-Match", "ignores If-Match"} {
		for _, c := range []struct {
			name, key, etag string
			offset, size    int64
			want            error
		}{
			{"a range", "f", now.ETag, 4, 6, nil},
			{"a replaced version", "f", old.ETag, 0, 4, storage.ErrChanged},
			{"a replaced version, past the new end", "f", old.ETag, 12, 4, storage.ErrChanged},
			{"nothing of a replaced version", "f", old.ETag, 0, 0, storage.ErrChanged},
			{"a range across the end", "f", now.ETag, 4, 7, storage.ErrRange},
			{"a range past the end", "f", now.ETag, 40, 7, storage.ErrRange},
			{"an absent key", "g", now.ETag, 0, 1, storage.ErrNotFound},
			{"a key below a file", "f/g", now.ETag, 0, 1, storage.ErrNotFound},
		} {
			buf := make([]byte, c.size)
			err := srv.Store.Get(t.Context(), "versions", c.key, c.etag, c.offset, buf)
			if !errors.Is(err, c.want) || err == nil && string(buf) != "second" {
				t.Errorf("%s, from a store that %s: %q, %v; want %v", c.name, store, buf, err, c.want)
			}
		}
		srv.Proxy.Inject(s3proxy.StripConditions(storagetest.AccessKey, storagetest.SecretKey))
	}
}

func TestReadsSurviveATransientFault(t *testing.T) {
	srv := storagetest.Start(t)
	content := strings.Repeat("0123456789", 20_000)
	o := srv.Put(t, "faults", "f", content)
	for name, fault := range map[string]s3proxy.Fault{
		"503": s3proxy.SlowDown, "500": s3proxy.Status(500, "InternalError"), "429": s3proxy.Status(429, "TooManyRequests"),
		"reset": s3proxy.Reset, "stall": s3proxy.Stall, "cut body": s3proxy.CutBody, "stalled body": s3proxy.StallBody,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := s3proxy.New(srv.Proxy.URL)
			defer proxy.Close()
			stall := time.Minute
			if strings.HasPrefix(name, "stall") {
				stall = time.Second
			}
			store := storagetest.Open(t, proxy.URL, stall)
			rule := proxy.Inject(fault, s3proxy.Once())
			for _, offset := range []int64{0, 1} { // a bucket's first small read is the SDK's, and the second is not
				buf := make([]byte, o.Size-offset)
				if err := store.Get(t.Context(), "faults", "f", o.ETag, offset, buf); err != nil || string(buf) != content[offset:] {
					t.Errorf("Get at %d: %v", offset, err)
				}
			}
			page, err := store.List(t.Context(), "faults", storage.Query{})
			if err != nil || len(page.Objects) != 1 || page.Objects[0].ETag != o.ETag || !page.Objects[0].Modified.Equal(o.Modified) {
				t.Errorf("List = %+v, %v; want %+v", page, err, o)
			}
			if rule.Hits() != 3 {
				t.Errorf("the fault struck %d times, want 3", rule.Hits())
			}
		})
	}
}

func TestPersistentFaultsEndInTheRightClass(t *testing.T) {
	srv := storagetest.Start(t)
	srv.Put(t, "faults", "f", "x")
	emptyReply := func(s3proxy.Exchange) {}
	for name, c := range map[string]struct {
		fault   s3proxy.Fault
		want    api.Code
		retried bool
	}{
		"503":           {s3proxy.SlowDown, api.CodeUnavailable, true},
		"reset":         {s3proxy.Reset, api.CodeUnavailable, true},
		"empty reply":   {emptyReply, api.CodeUnavailable, true},
		"access denied": {s3proxy.Status(http.StatusForbidden, "AccessDenied"), api.CodeInternal, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := s3proxy.New(srv.Proxy.URL)
			defer proxy.Close()
			rule := proxy.Inject(c.fault)
			_, err := storagetest.Open(t, proxy.URL, time.Minute).List(t.Context(), "faults", storage.Query{})
			if api.CodeOf(err) != c.want || rule.Hits() > 1 != c.retried {
				t.Errorf("after %d requests: %v (%s); want %s", rule.Hits(), err, api.CodeOf(err), c.want)
			}
		})
	}
}

func TestOnlyTheBuiltinStoreCreatesBuckets(t *testing.T) {
	srv := storagetest.Start(t)
	other, err := storage.Open(t.Context(), storage.Options{
		Endpoint: srv.Proxy.URL, AccessKey: storagetest.AccessKey, SecretKey: storagetest.SecretKey,
	})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := other.List(t.Context(), "fresh", storage.Query{}); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), "no bucket fresh") {
		t.Fatalf("listing an absent bucket: %v", err)
	}
	for _, store := range []*storage.Store{srv.Store, other} {
		if _, err := store.List(t.Context(), "fresh", storage.Query{}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := srv.Store.List(t.Context(), "No_Such", storage.Query{}); api.CodeOf(err) != api.CodeInvalid {
		t.Fatalf("listing a bucket with a bad name: %v (%s)", err, api.CodeOf(err))
	}
}

func TestACancelledRequestIsNotTheStoresFault(t *testing.T) {
	srv := storagetest.Start(t)
	ctx, cancel := context.WithCancel(t.Context())
	srv.Proxy.Inject(func(e s3proxy.Exchange) {
		cancel()
		s3proxy.Stall(e)
	})
	if _, err := srv.Store.Head(ctx, "any", "f"); !errors.Is(err, context.Canceled) || api.CodeOf(err) != "" {
		t.Fatalf("Head: %v", err)
	}
}

func TestAFailureInsideA200IsAFailure(t *testing.T) {
	srv := storagetest.Start(t)
	o := srv.Put(t, "late", "f", "x")
	late := func(code string) s3proxy.Fault {
		return func(e s3proxy.Exchange) {
			_, _ = io.WriteString(e.Writer, xml.Header+"  \n<Error><Code>"+code+"</Code><Message>late</Message></Error>")
		}
	}
	for code, want := range map[string]error{
		"InternalError": nil, "ServiceUnavailable": nil, "SlowDown": nil, // which pass
		"PreconditionFailed": storage.ErrChanged, "NoSuchKey": storage.ErrNotFound, "NoSuchUpload": storage.ErrNotFound,
	} {
		rule := srv.Proxy.Inject(late(code), s3proxy.Nth(1))
		version, err := srv.Store.Copy(t.Context(), "late", "g", o, storage.Header{}, storage.Condition{})
		rule.Remove()
		if !errors.Is(err, want) || err == nil && version != o.ETag {
			t.Errorf("a copy that failed once with %s: %q, %v; want %v", code, version, err, want)
		}
	}
	srv.Proxy.Inject(func(e s3proxy.Exchange) {
		_, _ = io.WriteString(e.Writer, "<DeleteResult><Error><Key>g</Key><Code>ServiceUnavailable</Code></Error></DeleteResult>")
	}, s3proxy.Nth(1))
	if _, err := srv.Store.DeleteMany(t.Context(), "late", []storage.Object{{Key: "g"}}); err != nil {
		t.Errorf("a deletion that failed once: %v", err)
	}
}

func TestARefusalSaysWhatToFix(t *testing.T) {
	srv := storagetest.Start(t)
	for _, c := range []struct {
		status     int
		code, hint string
	}{
		{http.StatusMovedPermanently, "PermanentRedirect", "AWS_REGION"},
		{http.StatusTemporaryRedirect, "TemporaryRedirect", "AWS_REGION"},
		{http.StatusBadRequest, "AuthorizationHeaderMalformed", "AWS_REGION"},
		{http.StatusForbidden, "RequestTimeTooSkewed", "clocks"},
		{http.StatusForbidden, "AccessDenied", "rights"},
	} {
		rule := srv.Proxy.Inject(s3proxy.Status(c.status, c.code))
		_, err := srv.Store.List(t.Context(), "barred", storage.Query{})
		rule.Remove()
		if e, ok := errors.AsType[*api.Error](err); !ok || !strings.Contains(e.Hint, c.hint) || !storage.Barred(err) {
			t.Errorf("%s: %v", c.code, err)
		}
	}
}

func TestABodyIsSignedWhereItCouldBeChanged(t *testing.T) {
	srv := storagetest.Start(t)
	store := storagetest.Open(t, strings.Replace(srv.Proxy.URL, "127.0.0.1", "localhost", 1), time.Minute)
	if _, err := store.Put(t.Context(), "signed", "f", []byte("true"), storage.Header{}, storage.Condition{}); err != nil {
		t.Fatal(err)
	}
	srv.Proxy.Inject(func(e s3proxy.Exchange) {
		e.Request.Body = io.NopCloser(strings.NewReader("fake"))
		e.Store.ServeHTTP(e.Writer, e.Request)
	})
	if _, err := store.Put(t.Context(), "signed", "f", []byte("true"), storage.Header{}, storage.Condition{}); err == nil {
		t.Error("the store took a body that was changed on the way")
	}
}
