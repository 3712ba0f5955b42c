package console

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// watch passes on the viewer's updates, each as a line of topics. A view names those after which to fetch it again. An empty
// line is a heartbeat.
func (s *site) watch(w http.ResponseWriter, r *http.Request) error {
	v, err := s.visit(r)
	if err != nil {
		return err
	}
	control, begun := http.NewResponseController(w), false
	err = v.client.Updates(v.ctx, api.FromNow, func(u api.Update) error {
		if _, err := s.sessions.Identify(v.ctx, sessionSecret(r)); err != nil {
			return err
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		begun = true
		_ = control.SetWriteDeadline(time.Now().Add(ioTimeout)) // fails only if the write does
		if _, err := fmt.Fprintln(w, strings.Join(topics(u), " ")); err != nil {
			return err
		}
		return control.Flush()
	})
	if begun {
		return nil // the browser connects again, and then learns what is wrong
	}
	return err
}

// topics returns an update's kind, and the ids of the runs and grants that it concerns.
func topics(u api.Update) []string {
	if u.Kind == api.UpdateHeartbeat {
		return nil
	}
	words := []string{string(u.Kind)}
	switch {
	case u.Request != nil:
		words = append(words, u.Request.Run)
	case u.Run != nil:
		words = append(words, u.Run.ID, u.Run.Grant, u.Run.Parent, u.Run.Follows.Run)
	case u.Grant != nil:
		words = append(append(words, u.Grant.Claims.ID), u.Grant.Claims.Chain...)
	}
	return slices.DeleteFunc(words, func(word string) bool { return word == "" })
}
