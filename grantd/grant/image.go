package grant

import (
	_ "crypto/sha256" // for names that have a digest
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

// explicitImage returns the name of an image, or the start of several followed by *, with its registry. A name without a
// tag stands for every tag.
func explicitImage(typed string) (string, error) {
	if typed == "*" {
		return typed, nil
	}
	start, wild := strings.CutSuffix(typed, "*")
	if wild {
		start += "x"
	}
	named, err := reference.ParseNormalizedNamed(start)
	if err != nil {
		return "", fmt.Errorf("%.100q is not the name of an image: write it as [REGISTRY/]NAME[:TAG], which may end in *", typed)
	}
	if wild {
		return strings.TrimSuffix(named.String(), "x") + "*", nil
	}
	return named.String(), nil
}

// ParseImage returns the whole name of one image, as containerd has it.
func ParseImage(typed string) (string, error) {
	named, err := reference.ParseDockerRef(typed)
	if err != nil {
		return "", fmt.Errorf("%.100q is not the name of an image: write it as [REGISTRY/]NAME[:TAG]", typed)
	}
	return named.String(), nil
}

// namesImage reports whether the rules cover an image, or every image that another rule covers.
func namesImage(rules []string, image string) bool {
	return slices.ContainsFunc(rules, func(rule string) bool {
		return covers(rule, image) || strings.HasPrefix(image, rule+":") || strings.HasPrefix(image, rule+"@")
	})
}

// NamesImage reports whether the grant names an image, which is in the form of ParseImage.
func (c *Claims) NamesImage(image string) bool { return namesImage(c.Images, image) }

// NamesImage reports whether the ceiling names an image, which is in the form of ParseImage.
func (l *Ceiling) NamesImage(image string) bool { return l.limits.NamesImage(image) }
