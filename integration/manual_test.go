package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/manual"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/githost"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

func manualPages(t *testing.T) []manual.Page {
	t.Helper()
	pages, err := manual.Read(rig.Source())
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// manualTexts returns the blocks in one language that a page shows, under one heading unless that is "".
func manualTexts(r *rig.Rig, name, heading, language string) (texts []string) {
	page, err := manual.Parse(name, r.ReadFile(filepath.Join(rig.Source(), "docs", name)))
	r.Check(err)
	for _, block := range page.Blocks {
		if !block.Hidden && block.Language == language && (heading == "" || block.Heading == heading) {
			texts = append(texts, block.Text)
		}
	}
	if len(texts) == 0 {
		r.Check(fmt.Errorf("%s shows no %s block under %q", name, language, heading))
	}
	return texts
}

// manualStandIns starts a server on loopback for each host that the pages name, and returns what puts it in that host's
// place.
func manualStandIns(t *testing.T) *strings.Replacer {
	models, git := modelmock.Start(), githost.Start(t.TempDir())
	t.Cleanup(models.Close)
	t.Cleanup(git.Close)
	if err := git.Create("acme/planner", map[string]string{"README": "A planner\n"}); err != nil {
		t.Fatal(err)
	}
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintln(w, req.URL.Path)
	}))
	web.Listener.Close()
	var err error
	web.Listener, err = net.Listen("tcp", "127.0.0.2:80")
	if err != nil {
		t.Fatal(err)
	}
	web.Start()
	t.Cleanup(web.Close)
	return strings.NewReplacer(
		"https://api.openai.com", models.URL, "https://api.anthropic.com", models.URL, "https://git.example.com", git.URL,
		"https://tracker.example.com", web.URL, "https://example.com", "http://example.com", "/https/example.com", "/http/example.com")
}

// manualRun runs blocks of a page in dir, and compares what they print with what it shows.
func manualRun(t *testing.T, r *rig.Rig, page string, blocks []manual.Block, dir string) {
	t.Helper()
	script := manual.NewScript(page, blocks, r.TempDir())
	cmd := r.Script(dir, script.Text)
	cmd.Env = r.StoreEnv()
	cmd.Timeout = buildTimeout // a page may compile grantfs; the rig's own timeout ends one that hangs
	cmd.Run().OK()
	for _, err := range script.Check() {
		t.Error(err)
	}
}

const manualData = "integration/testdata/manual"

var (
	imageWord    = regexp.MustCompile(`\bIMAGE\b([^=]|$)`)
	startsGrantd = regexp.MustCompile(`grantd serve.*&`)
)

func manualAlpine(r *rig.Rig) {
	r.Ctr("images", "tag", r.Busybox(), "docker.io/library/alpine:latest").OK()
}

// manualMachine gives a rig what every page may take for granted, and returns the directory in which its commands run.
func manualMachine(r *rig.Rig) string {
	dir := r.TempDir()
	r.Check(os.CopyFS(dir+"/project", os.DirFS(filepath.Join(rig.Source(), manualData, "project"))))
	r.Grantfs("ws", "import", "--workspace", rig.Workspace, dir+"/project").OK()
	manualAlpine(r)
	// A page may write where an operator would.
	r.Overlay("/usr")
	r.SmallDisk("/mnt", "16m")
	return dir
}

func TestManual(t *testing.T) {
	standIns := manualStandIns(t)
	t.Setenv("HOME", t.TempDir())
	t.Setenv("GIT_PASSWORD", githost.Password)
	t.Setenv("PATH", filepath.Join(rig.Source(), manualData, "bin")+":"+os.Getenv("PATH"))
	for _, page := range manualPages(t) {
		o := rig.Options{
			Node:  "egress_addresses: [127.0.0.2/32]",
			Files: map[string]string{"/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 example.com\n"},
		}
		var blocks []manual.Block
		for _, block := range page.Blocks {
			block.Text = standIns.Replace(block.Text)
			if block.Config {
				o.Grantd += block.Text
			} else if block.Runs() {
				blocks = append(blocks, block)
			}
		}
		if len(blocks) == 0 {
			continue
		}
		t.Run(strings.TrimSuffix(filepath.Base(page.Name), ".md"), func(t *testing.T) {
			r := rig.New(t, o)
			dir := manualMachine(r)
			for i, block := range blocks {
				if imageWord.MatchString(block.Text) {
					blocks[i].Text = imageWord.ReplaceAllString(block.Text, r.Debian()+"$1")
				}
			}
			if slices.ContainsFunc(blocks, func(b manual.Block) bool { return startsGrantd.MatchString(b.Text) }) {
				r.Grantd.Stop()
				r.Check(os.RemoveAll(rig.StateDir))
			}
			manualRun(t, r, page.Name, blocks, dir)
		})
	}
}

func TestManualNamesRealTests(t *testing.T) {
	r := rig.New(t, rig.Options{})
	tests := strings.Fields(r.Sh(rig.Source(), `grep -rhoP --include='*_test.go' '^func \K(Test|Benchmark)\w+' .`).OK())
	for _, page := range manualPages(t) {
		for _, block := range page.Blocks {
			if block.TestedBy != "" && !slices.Contains(tests, block.TestedBy) {
				t.Errorf("%s:%d: there is no %s", page.Name, block.Line, block.TestedBy)
			}
		}
	}
}

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z][\w-]*) +[A-Z]`)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), | {4})(--[\w-]+)`)
	placeholder = regexp.MustCompile(`^[^a-z]*$`)
)

// helpOffers returns the subcommands and the flags that a command's help lists.
func helpOffers(r *rig.Rig, path []string) (names []string, group bool) {
	_, help, _ := strings.Cut(r.Command(slices.Concat(path, []string{"--help"})...).Run().OK(), "Usage:")
	for _, match := range helpFlag.FindAllStringSubmatch(help, -1) {
		names = append(names, match[1:]...)
	}
	for _, match := range helpCommand.FindAllStringSubmatch(help, -1) {
		names = append(names, match[1])
	}
	return names, strings.Contains(help, "[command]")
}

// TestManualNamesRealCommands also covers the command lines that do not run.
func TestManualNamesRealCommands(t *testing.T) {
	r := rig.New(t, rig.Options{})
	names, groups := map[string][]string{}, map[string]bool{}
	for _, page := range manualPages(t) {
		for _, mention := range page.Mentions() {
			command := mention.Words[0]
			for _, word := range mention.Words[1:] {
				if names[command] == nil {
					names[command], groups[command] = helpOffers(r, strings.Fields(command))
				}
				lacks := func(name string) bool { return !slices.Contains(names[command], name) }
				var wrong bool
				switch flag, _, _ := strings.Cut(word, "="); {
				case strings.HasPrefix(word, "--"):
					wrong = lacks(flag)
				case strings.HasPrefix(word, "-"):
					wrong = strings.ContainsFunc(flag[1:], func(letter rune) bool { return lacks("-" + string(letter)) })
				case groups[command] && !lacks(word):
					command += " " + word
				default:
					wrong = groups[command] && !placeholder.MatchString(word)
				}
				if wrong {
					t.Errorf("%s:%d: `%s` has no %s", page.Name, mention.Line, command, word)
					break
				}
			}
		}
	}
}
