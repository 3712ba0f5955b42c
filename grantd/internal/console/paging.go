package console

import (
	"html/template"
	"strconv"
	"strings"
)

// paging places a page in a longer list. First and Last count from 1.
type paging struct {
	First, Last, Total int
	Previous, Next     template.URL
}

// pageOf returns the part of items that the form's "from" asks for. Past the end, as after a decision, that is the last page.
func pageOf[T any](v *visit, items []T, size int) ([]T, paging) {
	from, _ := strconv.Atoi(v.form.Get("from")) // anything else is the first page
	from = max(min(from, (len(items)-1)/size*size), 0)
	p := paging{First: from + 1, Last: min(from+size, len(items)), Total: len(items)}
	if from > 0 {
		p.Previous = v.linkWith("from", strconv.Itoa(max(from-size, 0)))
	}
	if p.Last < p.Total {
		p.Next = v.linkWith("from", strconv.Itoa(p.Last))
	}
	return items[from:p.Last], p
}

// linkWith returns the address of the present view with another value for one name.
func (v *visit) linkWith(name, value string) template.URL {
	query := []string{name, value}
	for other := range v.form {
		if other != name {
			query = append(query, other, v.form.Get(other))
		}
	}
	return link(v.viewName(), query...)
}

func (v *visit) viewName() string { return strings.TrimPrefix(v.request.URL.EscapedPath(), "/views/") }
