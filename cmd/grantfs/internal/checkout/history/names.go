package history

import (
	"path"
	"regexp"
	"strings"
)

// placeholder takes the place of a hidden file's name in a commit's message.
const placeholder = "[hidden]"

// Names holds the hidden paths that history has had so far, and their last segments.
type Names map[string]bool

func (n Names) add(hidden string) {
	n[hidden], n[path.Base(hidden)] = true, true
}

// word matches what a message could mean as one path.
var word = regexp.MustCompile("[^\\s\"'`()<>\\[\\]{},:;!?*=]+")

// maxWords is how many words the longest name has that redact finds.
const maxWords = 6

// redact returns a message without the names.
func (n Names) redact(message string) string {
	var out strings.Builder
	words, done := word.FindAllStringIndex(message, -1), 0
	for i, first := range words {
		for last := min(i+maxWords, len(words)) - 1; last >= i && first[0] >= done; last-- {
			text := strings.TrimRight(message[first[0]:words[last][1]], ".")
			if n[text] || last == i && n[path.Base(text)] {
				out.WriteString(message[done:first[0]] + placeholder)
				done = first[0] + len(text)
			}
		}
	}
	return out.String() + message[done:]
}
