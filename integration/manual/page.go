// Package manual reads the commands that the README and the pages under docs/ show, for the tests that run them.
// docs/internals/testing.md describes the comments that it understands.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Page is a Markdown file.
type Page struct {
	// Name is the file's path in the checkout.
	Name   string
	Blocks []Block
	// Prose is the text outside blocks, with its lines where they were.
	Prose    string
	Headings []string
}

// Block is a fenced block, or the commands of a "run:" comment.
type Block struct {
	// Line is the number of the first line of Text.
	Line           int
	Language, Text string
	// Heading is the last one above the block.
	Heading string
	// TestedBy names the test that covers a block, and NotRun says why none does. Either keeps it from running.
	TestedBy, NotRun string
	// Config marks a block as grantd's configuration for the page.
	Config bool
	// Hidden marks the commands of a comment.
	Hidden bool
}

// Shell reports whether the block holds commands.
func (b Block) Shell() bool { return b.Language == "sh" || b.Language == "console" }

// Runs reports whether the block is part of its page's script.
func (b Block) Runs() bool { return b.Shell() && b.TestedBy == "" && b.NotRun == "" }

// otherShells would be shown as commands, and escape the tests.
var otherShells = []string{"", "bash", "shell", "zsh", "shell-session", "sh-session"}

var (
	element = regexp.MustCompile("(?ms)^ *```(\\S*)\n(.*?)^ *```$|^ *<!-- (.*?)\\s*-->$|^#+ ([^\n]*)")
	excuse  = regexp.MustCompile(`(?s)^(the rest is )?(?:tested by (\w+)|not run: (.+))$`)
)

// Read returns the pages of the checkout at root.
func Read(root string) ([]Page, error) {
	paths, _ := filepath.Glob(root + "/docs/*.md") // the patterns are well formed
	internals, _ := filepath.Glob(root + "/docs/internals/*.md")
	var pages []Page
	for _, path := range slices.Concat(paths, internals, []string{root + "/README.md"}) {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		page, err := Parse(strings.TrimPrefix(path, root+"/"), string(text))
		if err != nil {
			return nil, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

// Parse finds the blocks of a page.
func Parse(name, text string) (Page, error) {
	page := Page{Name: name}
	var heading string
	var next, rest Block // what comments have said of the next block, and of all later ones
	end := 0
	for _, at := range element.FindAllStringSubmatchIndex(text, -1) {
		whole, line := text[at[0]:at[1]], 1+strings.Count(text[:at[0]], "\n")
		parts := element.FindStringSubmatch(whole)
		language, body, comment, title := parts[1], parts[2], parts[3], parts[4]
		if strings.TrimSpace(text[end:at[0]]) != "" {
			next = rest // a comment speaks only of a block right below it
		}
		page.Prose += text[end:at[0]] + title + strings.Repeat("\n", strings.Count(whole, "\n"))
		end = at[1]
		commands, hidden := strings.CutPrefix(comment, "run:")
		switch why := excuse.FindStringSubmatch(comment); {
		case title != "":
			page.Headings, heading, next = append(page.Headings, title), title, rest
		case hidden:
			page.Blocks = append(page.Blocks, Block{Line: line, Language: "sh", Text: commands + "\n", Heading: heading, Hidden: true})
		case why != nil:
			next.TestedBy, next.NotRun = why[2], why[3]
			if why[1] != "" {
				rest = next
			}
		case comment == "grantd.yaml":
			next.Config = true
		case comment != "":
		case slices.Contains(otherShells, language):
			return page, fmt.Errorf("%s:%d: mark this block sh or console if it has commands, and otherwise text", name, line)
		default:
			next.Line, next.Language, next.Text, next.Heading = line+1, language, body, heading
			page.Blocks, next = append(page.Blocks, next), rest
		}
	}
	page.Prose += text[end:]
	if before, _, found := strings.Cut(page.Prose, "```"); found {
		return page, fmt.Errorf("%s:%d: cannot read this fence; give it a language and nothing else", name, 1+strings.Count(before, "\n"))
	}
	return page, nil
}
