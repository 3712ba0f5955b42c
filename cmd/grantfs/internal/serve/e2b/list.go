package e2b

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/envd"
)

const defaultPage = 100

func (c *call) list() error {
	wanted, err := c.filter()
	if err != nil {
		return err
	}
	all, err := c.caller.List(c.r.Context())
	if err != nil {
		return err
	}
	return page(c, slices.DeleteFunc(all, func(s api.Session) bool { return !wanted.matches(s) }), c.describe)
}

// filter chooses sandboxes. An empty field chooses all.
type filter struct {
	metadata     map[string]string
	states       []string
	image        string
	startedAfter time.Time
}

func (c *call) filter() (f filter, err error) {
	query := c.r.URL.Query()
	if f.metadata, err = parseMetadata(query.Get("metadata")); err != nil {
		return f, api.Errorf(api.CodeInvalid, "cannot read the metadata to look for: %v", err)
	}
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	for _, state := range f.states {
		if state != running && state != paused {
			return f, api.Errorf(api.CodeInvalid, "a sandbox is running or paused, not %.40q", state)
		}
	}
	if after := query.Get("startedAfter"); after != "" {
		if f.startedAfter, err = time.Parse(time.RFC3339, after); err != nil {
			return f, api.Errorf(api.CodeInvalid, "startedAfter is %.40q, and not a time such as 2030-01-31T12:00:00Z", after)
		}
	}
	if template := query.Get("template"); template != "" {
		if template == defaultTemplate {
			template = c.defaultImage
		}
		if f.image, err = grant.ParseImage(template); err != nil {
			return f, api.Errorf(api.CodeInvalid, "%v", err)
		}
	}
	return f, nil
}

// parseMetadata reads a query whose keys and values the SDKs have escaped once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{}
	for escaped, values := range pairs {
		key, keyErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(values[0])
		if err := cmp.Or(keyErr, valueErr); err != nil {
			return nil, err
		}
		metadata[key] = value
	}
	return metadata, nil
}

func (f filter) matches(s api.Session) bool {
	for key, value := range f.metadata {
		if has, ok := s.Labels[key]; !ok || has != value {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, stateOf(s))) && (f.image == "" || f.image == s.Image) && !s.Created.Before(f.startedAfter)
}

// position orders sessions by age. As the token of the next page, it stays right while others come and go.
func position(s api.Session) string { return fmt.Sprintf("%020d-%s", s.Created.UnixNano(), s.ID) }

// page answers with the page of sessions that the query asks for.
func page[T any](c *call, all []api.Session, describe func(api.Session) T) error {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPage)))
	if err != nil || limit < 1 {
		return api.Errorf(api.CodeInvalid, "the limit must be a positive number, not %.40q", query.Get("limit"))
	}
	direction, ok := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if !ok {
		return api.Errorf(api.CodeInvalid, "the order is asc or desc, not %.40q", query.Get("order"))
	}
	slices.SortFunc(all, func(a, b api.Session) int { return direction * strings.Compare(position(a), position(b)) })
	if last := query.Get("nextToken"); last != "" {
		all = slices.DeleteFunc(all, func(s api.Session) bool { return direction*strings.Compare(position(s), last) <= 0 })
	}
	if len(all) > limit {
		all = all[:limit]
		c.w.Header().Set("X-Next-Token", position(all[limit-1]))
	}
	items := make([]T, len(all))
	for i, s := range all {
		items[i] = describe(s)
	}
	envd.WriteJSON(c.w, http.StatusOK, items)
	return nil
}
