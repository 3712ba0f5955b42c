package console

import (
	"context"
	"fmt"
	"net/url"

	"github.com/grantfs/grantfs/grantd/api"
)

// maxChosen is more than any page has to choose from.
const maxChosen = 1000

// outcomes is what came of a decision about one or more things.
type outcomes struct {
	Done     []success
	Failures []*api.Error
	// Unsettled are merges that wait for a choice in each of their conflicts.
	Unsettled []unsettled
}

// success says what was done. Run is where to see more, if anywhere.
type success struct{ Text, Run string }

func (o *outcomes) done(run, format string, args ...any) {
	o.Done = append(o.Done, success{fmt.Sprintf(format, args...), run})
}

func (o *outcomes) failed(e *api.Error) { o.Failures = append(o.Failures, e) }

// decision makes a handler of a function that acts as the viewer. It goes on if the browser leaves.
func decision(s *site, decide func(*visit, *outcomes) error) handler {
	return view(s, "outcomes", func(v *visit) (out outcomes, err error) {
		v.ctx, v.form = context.WithoutCancel(v.ctx), v.request.PostForm
		if err := decide(v, &out); err != nil {
			out.failed(v.explain(err))
		}
		return out, nil
	})
}

// chosen returns the item whose own button was pressed, or else those that are ticked.
func (v *visit) chosen() ([]string, error) {
	if only := v.form["only"]; len(only) > 0 {
		return only[:1], nil
	}
	return v.ticked("item")
}

// ticked returns the values of a name, of which there must be some.
func (v *visit) ticked(name string) ([]string, error) {
	switch n := len(v.form[name]); {
	case n == 0:
		return nil, api.WithHint(api.Errorf(api.CodeInvalid, "nothing is selected"), "tick what the button is to act on")
	case n > maxChosen:
		return nil, api.Errorf(api.CodeInvalid, "%d things are selected, and the limit is %d", n, maxChosen)
	}
	return v.form[name], nil
}

// unescapePaths undoes the templates' escape.
func unescapePaths(escaped []string) ([]string, error) {
	paths := make([]string, len(escaped))
	for i, text := range escaped {
		var err error
		paths[i], err = url.QueryUnescape(text)
		if err != nil || paths[i] == "" {
			return nil, api.Errorf(api.CodeInvalid, "%.100q is not an escaped path", text)
		}
	}
	return paths, nil
}

// paths returns the files that a decision on a page of changes names: none if a button for all of them was pressed.
func (v *visit) paths() ([]string, error) {
	if !v.form.Has("selected") {
		return nil, nil
	}
	escaped, err := v.ticked("path")
	if err != nil {
		return nil, err
	}
	return unescapePaths(escaped)
}
