package gate_test

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// keyList answers listings in the store's place. The built-in store keeps a directory tree, so it cannot hold keys such
// as a//b, never sends a short page, and takes minutes to fill with a hundred thousand objects.
type keyList struct {
	keys     []string
	pageSize int

	mu       sync.Mutex
	returned []string // every key and prefix that was sent
}

// pretend makes the workspace list as if it held an empty object at each of paths.
func (b *bench) pretend(pageSize int, paths ...string) *keyList {
	l := &keyList{pageSize: pageSize}
	for _, path := range paths {
		l.keys = append(l.keys, b.ws.Key(path))
	}
	slices.Sort(l.keys)
	l.keys = slices.Compact(l.keys)
	b.S3.Proxy.Heal()
	b.S3.Proxy.Forget()
	b.S3.Proxy.Inject(l.serve, s3proxy.Is(s3proxy.List))
	return l
}

func (l *keyList) serve(e s3proxy.Exchange) {
	q := e.Request.URL.Query()
	prefix := q.Get("prefix")
	room := min(l.pageSize, must(strconv.Atoi(cmp.Or(q.Get("max-keys"), "1000"))))
	next, _ := slices.BinarySearch(l.keys, max(prefix, q.Get("start-after")+"\x00"))
	if token := q.Get("continuation-token"); token != "" {
		next = must(strconv.Atoi(token))
	}
	more := func() bool { return next < len(l.keys) && strings.HasPrefix(l.keys[next], prefix) }
	var body strings.Builder
	l.mu.Lock()
	for ; room > 0 && more(); room-- {
		key := l.keys[next]
		if slash := strings.Index(key[len(prefix):], "/"); slash >= 0 && q.Has("delimiter") {
			key = key[:len(prefix)+slash+1]
			fmt.Fprintf(&body, "<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>", url.QueryEscape(key))
			next, _ = slices.BinarySearch(l.keys, key[:len(key)-1]+"0")
		} else {
			fmt.Fprintf(&body, `<Contents><Key>%s</Key><ETag>"v"</ETag><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>`, url.QueryEscape(key))
			next++
		}
		l.returned = append(l.returned, key)
	}
	l.mu.Unlock()
	fmt.Fprintf(e.Writer, "<ListBucketResult><EncodingType>url</EncodingType><IsTruncated>%t</IsTruncated>"+
		"<NextContinuationToken>%d</NextContinuationToken>%s</ListBucketResult>", more(), next, &body)
}

// scanned returns how many of the keys and prefixes that were sent contain text.
func (l *keyList) scanned(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(l.returned), func(key string) bool { return !strings.Contains(key, text) }))
}

// spread returns the paths of dirs directories below top, with that many files in each.
func spread(top string, dirs, files int) []string {
	var paths []string
	for i := range dirs * files {
		paths = append(paths, fmt.Sprintf("%s/d%d/f%d.txt", top, i/files, i%files))
	}
	return paths
}
