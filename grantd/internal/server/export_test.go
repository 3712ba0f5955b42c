package server

import (
	"maps"
	"slices"
)

// Routes returns the method and path of every route, in order.
func Routes() []string { return slices.Sorted(maps.Keys(new(Server).routes())) }
