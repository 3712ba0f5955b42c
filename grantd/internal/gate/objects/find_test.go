package objects

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func TestFindAgreesWithTheBucket(t *testing.T) {
	s3 := storagetest.Start(t)
	c := &Client{Store: s3.Store}
	rng := rand.New(rand.NewPCG(3, 4))
	// These names sort on both sides of the slash, and are prefixes of each other.
	dirs := []string{"a", "a-b", "a.b", "a0", "é", "è", "b"}
	randomKey := func() (key string) {
		for range rng.IntN(3) {
			key += dirs[rng.IntN(len(dirs))] + "/"
		}
		if key != "" && rng.IntN(8) == 0 {
			return key
		}
		return fmt.Sprintf("%sf%d", key, rng.IntN(30))
	}
	var stored []string
	for range 700 {
		stored = append(stored, randomKey())
	}
	stored = slices.Compact(slices.Sorted(slices.Values(stored)))
	err := Parallel(t.Context(), stored, func(ctx context.Context, key string) error {
		_, err := s3.Direct.Put(ctx, "find", key, nil, storage.Header{}, storage.Condition{})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	for _, n := range []int{1, 5, 17, 20, 40, 80, 300, 1500} {
		var keys []string
		for range n {
			key := randomKey()
			if rng.IntN(4) == 0 && strings.Contains(key, "/") {
				key = key[:strings.LastIndex(key, "/")] // a directory's name, as a file
			}
			keys = append(keys, key)
		}
		s3.Proxy.Forget()
		found, err := c.Find(t.Context(), "find", keys)
		if err != nil {
			t.Fatal(err)
		}
		expectFound(t, stored, found, keys)
		if requests := s3.Proxy.Count(); requests > n+1 || n >= 300 && requests > 1 {
			t.Errorf("%d keys took %d requests", n, requests)
		}
		absent := slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, "/") })
		found, err = c.Find(t.Context(), "find", nil, absent...)
		if err != nil {
			t.Fatal(err)
		}
		expectFound(t, stored, found, asFileAndDir(absent))
	}
	for _, absent := range [][]string{dirs, {"a/a-b", "a/a.b"}, {"a/a", "a/é"}, {"b/è", "b/é"}} {
		found, err := c.Find(t.Context(), "find", nil, absent...)
		if err != nil {
			t.Fatal(err)
		}
		expectFound(t, stored, found, asFileAndDir(absent))
	}
	s3.Proxy.Forget()
	if found, err := c.Find(t.Context(), "find", nil, "a/b0", "a/f", "a/g"); len(found) > 0 || err != nil || s3.Proxy.Count() != 1 {
		t.Errorf("three absent siblings found %v, %v in %v", found, err, s3.Proxy.Requests())
	}
}

// expectFound compares what Find gave for keys with the sorted keys that the bucket has.
func expectFound(t *testing.T, stored []string, found map[string]storage.Object, keys []string) {
	t.Helper()
	for _, key := range keys {
		var want string
		if i, exact := slices.BinarySearch(stored, key); exact || i < len(stored) && strings.HasSuffix(key, "/") && strings.HasPrefix(stored[i], key) {
			want = stored[i]
		}
		if found[key].Key != want {
			t.Errorf("among %d keys, %q found %q, want %q", len(keys), key, found[key].Key, want)
		}
	}
}
