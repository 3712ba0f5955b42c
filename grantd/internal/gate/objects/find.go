package objects

import (
	"context"
	"slices"
	"sort"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// minListed is the fewest keys for which a page of a listing is tried in place of HEADs.
	minListed = 16
	// findFanOut is into how many groups, at most, the keys beyond a page are split.
	findFanOut = 16
	// firstKeys is how many keys are listed to find the first. A page of one could end on a key that the store garbles.
	firstKeys = 8
	// namesPerKey is how many of a directory's names are worth listing to learn of one of them.
	namesPerKey = 64
)

// Find returns what the bucket holds at each of keys. For a key that ends in a slash it returns the first object at or
// below it. Keys that lie close together cost one request for each thousand, and scattered ones a request each.
// Each of likelyAbsent is looked for both with and without a slash, in a way that is quickest if there is neither.
func (c *Client) Find(ctx context.Context, bucket string, keys []string, likelyAbsent ...string) (map[string]storage.Object, error) {
	f := finder{client: c, bucket: bucket, found: map[string]storage.Object{}}
	siblings := map[string][]string{}
	for _, key := range likelyAbsent {
		siblings[paths.Parent(key)] = append(siblings[paths.Parent(key)], key)
	}
	if len(siblings) > findFanOut { // undelimited pages cover many directories at once
		keys = slices.Concat(keys, asFileAndDir(likelyAbsent))
		siblings = nil
	}
	for _, group := range siblings {
		f.next = append(f.next, func(ctx context.Context) error { return f.listSiblings(ctx, group) })
	}
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	f.plan(keys, len(keys))
	for len(f.next) > 0 {
		round := f.next
		f.next = nil
		if err := Parallel(ctx, round, func(ctx context.Context, r request) error { return r(ctx) }); err != nil {
			return nil, err
		}
	}
	return f.found, nil
}

// FindListed returns what a listing says of key, for a store that refuses to describe the object itself.
func (c *Client) FindListed(ctx context.Context, bucket, key string) (storage.Object, error) {
	o, err := c.first(ctx, bucket, key)
	if err == nil && o.Key != key {
		return storage.Object{}, storage.ErrNotFound
	}
	return o, err
}

// first returns the first object whose key starts with prefix.
func (c *Client) first(ctx context.Context, bucket, prefix string) (first storage.Object, err error) {
	err = c.Pages(ctx, bucket, storage.Query{Prefix: prefix, Limit: firstKeys}, func(page storage.Page) error {
		if len(page.Objects) == 0 {
			return nil
		}
		first = page.Objects[0]
		if first.Key == storage.InXML(prefix) {
			first.Key = prefix
		}
		return ErrStop
	})
	if err == nil || storage.BadName(err) {
		return first, storage.ErrNotFound
	}
	return first, Ignore(err, ErrStop)
}

// finder is one call of Find. It works in rounds of parallel requests.
type finder struct {
	client *Client
	bucket string

	mu    sync.Mutex
	found map[string]storage.Object
	next  []request
}

// request asks the store once, and plans for the next round what the answer leaves open.
type request func(context.Context) error

func asFileAndDir(keys []string) []string {
	both := make([]string, 0, 2*len(keys))
	for _, key := range keys {
		both = append(both, key, key+"/")
	}
	return both
}

// plan queues sorted keys for the next round, in groups of that size.
func (f *finder) plan(keys []string, size int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for group := range slices.Chunk(keys, max(size, 1)) {
		if len(group) >= minListed {
			f.next = append(f.next, func(ctx context.Context) error { return f.list(ctx, group) })
			continue
		}
		for _, key := range group {
			f.next = append(f.next, func(ctx context.Context) error { return f.findOne(ctx, key) })
		}
	}
}

func (f *finder) add(key string, o storage.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.found[key] = o
}

func (f *finder) findOne(ctx context.Context, key string) (err error) {
	var o storage.Object
	if strings.HasSuffix(key, "/") {
		o, err = f.client.first(ctx, f.bucket, key)
	} else {
		o, err = f.client.Head(ctx, f.bucket, key)
		if storage.Refused(err) || storage.Unexplained(err) {
			o, err = f.client.FindListed(ctx, f.bucket, key)
		}
	}
	if err == nil {
		f.add(key, o)
	}
	return Ignore(err, storage.ErrNotFound)
}

// covering returns the narrowest query that has all keys from first to last.
func covering(first, last string) storage.Query {
	query := storage.Query{Prefix: first}
	for !strings.HasPrefix(last, query.Prefix) {
		query.Prefix = withoutLastRune(query.Prefix)
	}
	if after := withoutLastRune(first); len(after) > len(query.Prefix) {
		query.After = after
	}
	return query
}

// listSiblings rules out, as files and as directories, those keys of one directory that a page of its names lacks.
func (f *finder) listSiblings(ctx context.Context, keys []string) error {
	query := covering(slices.Min(keys), slices.Max(keys))
	query.Delimited = true
	query.Limit = namesPerKey * len(keys)
	page, err := f.client.List(ctx, f.bucket, query)
	if storage.BadName(err) {
		f.plan(asFileAndDir(keys), 1)
		return nil
	} else if err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, o := range page.Objects {
		listed[storage.InXML(o.Key)] = true
	}
	for _, prefix := range page.Prefixes {
		listed[storage.InXML(prefix)] = true
	}
	open := slices.DeleteFunc(asFileAndDir(keys), func(key string) bool { return page.Next == nil && !listed[storage.InXML(key)] })
	slices.Sort(open)
	f.plan(open, len(open))
	return nil
}

// list answers those of the sorted keys that one page reaches, and plans the rest in groups of about that many.
func (f *finder) list(ctx context.Context, keys []string) error {
	query := covering(keys[0], keys[len(keys)-1])
	query.Limit = 8 * len(keys)
	page, err := f.client.List(ctx, f.bucket, query)
	if storage.BadName(err) {
		f.plan(keys, 1)
		return nil
	} else if err != nil {
		return err
	}
	if slices.ContainsFunc(page.Objects, func(o storage.Object) bool { return o.Garbled }) {
		f.plan(keys, len(keys)/2) // the page is not in the order of its keys
		return nil
	}
	answered := 0
	for _, key := range keys {
		i := sort.Search(len(page.Objects), func(i int) bool { return page.Objects[i].Key >= key })
		if i < len(page.Objects) {
			if o := page.Objects[i]; o.Key == key || strings.HasSuffix(key, "/") && strings.HasPrefix(o.Key, key) {
				f.add(key, o)
			}
		} else if page.Next != nil {
			break
		}
		answered++
	}
	rest := keys[answered:]
	f.plan(rest, max(answered, (len(rest)+findFanOut-1)/findFanOut))
	return nil
}

func withoutLastRune(s string) string {
	_, size := utf8.DecodeLastRuneInString(s)
	return s[:len(s)-size]
}
