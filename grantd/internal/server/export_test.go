package server

import (
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/internal/gate"
)

// Routes returns the method and path of every route, in order.
func Routes() []string {
	s := &Server{Options: Options{Gate: new(gate.Gate)}, sessions: &sessionRuns{sessionAPI: new(sessionAPI)}}
	return slices.Sorted(maps.Keys(s.routes()))
}
