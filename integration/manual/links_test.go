package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

var (
	// link matches those that stay in the checkout: a URL has a colon.
	link        = regexp.MustCompile(`\]\(([^:#)]*)(#[^)]*)?\)`)
	notInAnchor = regexp.MustCompile(`[^\pL\d_ -]`)
)

func TestLinksLeadSomewhereAndToEveryPage(t *testing.T) {
	pages, err := Read(root)
	if err != nil {
		t.Fatal(err)
	}
	changes, err := os.ReadFile(root + "/CHANGELOG.md")
	if err != nil {
		t.Fatal(err)
	}
	pages = append(pages, Page{Name: "CHANGELOG.md", Prose: string(changes)})
	anchors := map[string]bool{} // as GitHub makes them
	for _, page := range pages {
		for _, heading := range page.Headings {
			anchors[page.Name+"#"+strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")] = true
		}
	}
	const index = "docs/README.md"
	indexed := map[string]bool{"README.md": true, "CHANGELOG.md": true, index: true}
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(span.ReplaceAllString(page.Prose, "_"), -1) {
			file, anchor := page.Name, match[2]
			if match[1] != "" {
				file = filepath.Join(filepath.Dir(page.Name), match[1])
			}
			if _, err := os.Stat(filepath.Join(root, file)); err != nil || anchor != "" && !anchors[file+anchor] {
				t.Errorf("%s links to %s, which does not exist", page.Name, file+anchor)
			}
			if page.Name == index {
				indexed[file] = true
			}
		}
	}
	for _, page := range pages {
		if !indexed[page.Name] {
			t.Errorf("%s does not link to %s", index, page.Name)
		}
	}
}

// sourcePath matches a code span that is a path below one of the checkout's top directories.
var sourcePath = regexp.MustCompile("`((?:cmd|docs|fusefs|grantd|integration|overlaycapture|shim)/[\\w./-]+)`")

func TestPathsInTheSourceExist(t *testing.T) {
	pages, err := Read(root)
	if err != nil {
		t.Fatal(err)
	}
	found := 0
	for _, page := range pages {
		if !strings.HasPrefix(page.Name, "docs/internals/") {
			continue
		}
		for _, match := range sourcePath.FindAllStringSubmatch(page.Prose, -1) {
			found++
			if _, err := os.Stat(filepath.Join(root, match[1])); err != nil {
				t.Errorf("%s names %s, which does not exist", page.Name, match[1])
			}
		}
	}
	if found == 0 {
		t.Error("the pages on internals name no path")
	}
}
