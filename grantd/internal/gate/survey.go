package gate

import (
	"context"
	"slices"
	"sort"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// worthListing is how many keys a page of a listing must stand to settle before it is tried in place of HEADs.
	worthListing = 16
	// surveyFanOut is into how many parts, at most, the keys that a page left open are split.
	surveyFanOut = 16
	// firstKeys is how many keys are listed to find the first. A page of one could not be cut short of a garbled key.
	firstKeys = 8
	// levelKeys is how many of a directory's names are worth listing to settle one of them.
	levelKeys = 64
)

// survey returns what the bucket holds at each of keys. For a key that ends in a slash it returns the first object at
// or below it. Keys that lie close together cost one request for each thousand, and scattered ones a request each.
// Each of vacant is surveyed both with and without a slash, and is expected to have nothing either way.
func (g *Gate) survey(ctx context.Context, bucket string, keys []string, vacant ...string) (map[string]storage.Object, error) {
	s := surveyor{store: g.store, bucket: bucket, found: map[string]storage.Object{}}
	siblings := map[string][]string{}
	for _, key := range vacant {
		siblings[parentOf(key)] = append(siblings[parentOf(key)], key)
	}
	if len(siblings) > surveyFanOut { // plain pages cover many directories at once
		keys, siblings = slices.Concat(keys, bothWays(vacant)), nil
	}
	for _, group := range siblings {
		s.open = append(s.open, func(ctx context.Context) error { return s.listLevel(ctx, group) })
	}
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	s.plan(keys, len(keys))
	for len(s.open) > 0 {
		round := s.open
		s.open = nil
		if err := inParallel(ctx, round, func(ctx context.Context, q question) error { return q(ctx) }); err != nil {
			return nil, err
		}
	}
	return s.found, nil
}

type surveyor struct {
	store  *storage.Store
	bucket string

	mu    sync.Mutex
	found map[string]storage.Object
	open  []question
}

// question is one request. What it leaves unsettled, it plans for the next round.
type question func(context.Context) error

func bothWays(keys []string) []string {
	both := make([]string, 0, 2*len(keys))
	for _, key := range keys {
		both = append(both, key, key+"/")
	}
	return both
}

// plan queues sorted keys for the next round, in groups of that size.
func (s *surveyor) plan(keys []string, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for group := range slices.Chunk(keys, max(size, 1)) {
		if len(group) >= worthListing {
			s.open = append(s.open, func(ctx context.Context) error { return s.list(ctx, group) })
			continue
		}
		for _, key := range group {
			s.open = append(s.open, func(ctx context.Context) error { return s.ask(ctx, key) })
		}
	}
}

func (s *surveyor) note(key string, o storage.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[key] = o
}

func (s *surveyor) ask(ctx context.Context, key string) (err error) {
	var o storage.Object
	if strings.HasSuffix(key, "/") {
		o, err = firstFrom(ctx, s.store, s.bucket, key)
	} else if o, err = s.store.Head(ctx, s.bucket, key); storage.Refused(err) || storage.Unexplained(err) {
		o, err = findListed(ctx, s.store, s.bucket, key)
	}
	if err == nil {
		s.note(key, o)
	}
	return ignore(err, storage.ErrNotFound)
}

// covering returns the narrowest query that has all from first to last.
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

// listLevel settles, both ways, those keys of one directory that a page of its names shows to be vacant.
func (s *surveyor) listLevel(ctx context.Context, keys []string) error {
	query := covering(slices.Min(keys), slices.Max(keys))
	query.Delimited, query.Limit = true, levelKeys*len(keys)
	page, err := s.store.List(ctx, s.bucket, query)
	if storage.BadName(err) {
		s.plan(bothWays(keys), 1)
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
	open := slices.DeleteFunc(bothWays(keys), func(key string) bool { return page.Next == nil && !listed[storage.InXML(key)] })
	slices.Sort(open)
	s.plan(open, len(open))
	return nil
}

// list settles those of the sorted keys that one page reaches, and plans for the rest by how many that was.
func (s *surveyor) list(ctx context.Context, keys []string) error {
	query := covering(keys[0], keys[len(keys)-1])
	query.Limit = 8 * len(keys)
	page, err := s.store.List(ctx, s.bucket, query)
	if storage.BadName(err) {
		s.plan(keys, 1)
		return nil
	} else if err != nil {
		return err
	}
	if slices.ContainsFunc(page.Objects, func(o storage.Object) bool { return o.Garbled }) {
		s.plan(keys, len(keys)/2) // the page is not in the order of its keys
		return nil
	}
	settled := 0
	for _, key := range keys {
		i := sort.Search(len(page.Objects), func(i int) bool { return page.Objects[i].Key >= key })
		if i < len(page.Objects) {
			if o := page.Objects[i]; o.Key == key || strings.HasSuffix(key, "/") && strings.HasPrefix(o.Key, key) {
				s.note(key, o)
			}
		} else if page.Next != nil {
			break
		}
		settled++
	}
	rest := keys[settled:]
	s.plan(rest, max(settled, (len(rest)+surveyFanOut-1)/surveyFanOut))
	return nil
}

func withoutLastRune(s string) string {
	_, size := utf8.DecodeLastRuneInString(s)
	return s[:len(s)-size]
}
