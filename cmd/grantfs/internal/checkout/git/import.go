package git

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// importRef is the branch that fast-import insists on. It is reset at the end, and so never written.
const importRef = "refs/grantfs/import"

// Importer writes objects. Each method returns a mark, which stands for the new object's id in later calls.
type Importer struct {
	w     *bufio.Writer
	marks int
}

// IDs holds the ids of imported objects by their marks.
type IDs map[string]string

// Of returns the id that a mark stands for. Given an id, it returns that.
func (ids IDs) Of(name string) string {
	if id, marked := ids[name]; marked {
		return id
	}
	return name
}

// Import adds to a private repository what write gives the importer.
func (r Repo) Import(ctx context.Context, write func(*Importer) error) (IDs, error) {
	var out strings.Builder
	err := r.write(ctx, func(w *bufio.Writer) error {
		if err := write(&Importer{w: w}); err != nil {
			return err
		}
		_, err := w.WriteString("reset " + importRef + "\ndone\n")
		return err
	}, &out, "fast-import", "--quiet", "--done", "--date-format=raw-permissive")
	ids := IDs{}
	for i, id := range strings.Fields(out.String()) {
		ids[markName(i+1)] = id
	}
	return ids, err
}

func markName(n int) string { return ":" + strconv.Itoa(n) }

// finish asks for the id of the object just written. The writer keeps its first error, so this reports any.
func (im *Importer) finish(mark string) (string, error) {
	_, err := fmt.Fprintf(im.w, "\nget-mark %s\n", mark)
	return mark, err
}

func (im *Importer) nextMark() string {
	im.marks++
	return markName(im.marks)
}

// Blob writes size bytes of content.
func (im *Importer) Blob(size int64, content io.Reader) (mark string, err error) {
	mark = im.nextMark()
	fmt.Fprintf(im.w, "blob\nmark %s\ndata %d\n", mark, size)
	if _, err := io.CopyN(im.w, content, size); err != nil {
		return "", err
	}
	return im.finish(mark)
}

// Commit writes c, whose ID it ignores.
func (im *Importer) Commit(c Commit) (mark string, err error) {
	mark = im.nextMark()
	if len(c.Parents) == 0 {
		fmt.Fprintf(im.w, "reset %s\n", importRef)
	}
	fmt.Fprintf(im.w, "commit %s\nmark %s\nauthor %s\ncommitter %s\n", importRef, mark, c.Author, c.Committer)
	if c.Encoding != "" {
		fmt.Fprintf(im.w, "encoding %s\n", c.Encoding)
	}
	fmt.Fprintf(im.w, "data %d\n%s\n", len(c.Message), c.Message)
	keyword := "from"
	for _, parent := range c.Parents {
		fmt.Fprintln(im.w, keyword, parent)
		keyword = "merge"
	}
	// Deletions come first, for where a file and a directory trade places.
	for _, change := range c.Changes {
		if !change.Exists() {
			fmt.Fprintln(im.w, "D", quote(change.Path))
		}
	}
	for _, change := range c.Changes {
		if change.Exists() {
			fmt.Fprintln(im.w, "M", change.Mode, change.ID, quote(change.Path))
		}
	}
	return im.finish(mark)
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func quote(text string) string { return `"` + escapes.Replace(text) + `"` }

// ConfigEntry returns the lines of a configuration file that set SECTION.NAME.
func ConfigEntry(key, value string) string {
	section, name, _ := strings.Cut(key, ".")
	return fmt.Sprintf("[%s]\n\t%s = %s\n", section, name, quote(value))
}
