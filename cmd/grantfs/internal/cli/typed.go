package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// cleanPath reads ./src, /src/ and /workspace/src as src.
func cleanPath(typed string) (string, error) {
	segments := slices.DeleteFunc(strings.Split(typed, "/"), func(s string) bool { return s == "" || s == "." })
	if slices.Contains(segments, "..") {
		return "", fmt.Errorf(`%.100q has ".." in it: write the path from the workspace's root`, typed)
	}
	if strings.HasPrefix(typed+"/", "/workspace/") {
		segments = segments[1:]
	}
	return strings.Join(segments, "/"), nil
}

// matcher tests paths against patterns, of which those with no leading or inner slash apply at any depth.
func matcher(typed []string) (func(string) bool, error) {
	var patterns glob.Group
	for _, t := range typed {
		pattern, err := cleanPath(t)
		if err != nil {
			return nil, err
		}
		if !strings.Contains(strings.TrimRight(t, "/"), "/") {
			pattern = "**/" + pattern
		}
		patterns.Patterns = append(patterns.Patterns, pattern)
	}
	set, err := glob.Compile(patterns)
	return func(path string) bool { return set.Match(path).Has(0) }, err
}
