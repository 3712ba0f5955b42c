package source

import (
	"bytes"
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// Limits on the commands of one push.
const (
	maxRefs     = 10_000
	maxCommands = 2 << 20 // bytes
)

// flush is the packet that ends a list.
const flush = "0000"

// errFlush is how readPacket returns a flush.
var errFlush = errors.New("the list ends too soon")

// readPacket reads one of git's pkt-lines, and nothing beyond it.
func readPacket(r io.Reader) (string, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return "", err
	}
	n, err := strconv.ParseUint(string(head[:]), 16, 16)
	if err == nil && n == 0 {
		return "", errFlush
	}
	if err != nil || n < 4 {
		return "", fmt.Errorf("%q is not the start of a packet", head[:])
	}
	data := make([]byte, n-4)
	_, err = io.ReadFull(r, data)
	return string(data), err
}

func packet(data string) string { return fmt.Sprintf("%04x%s", len(data)+4, data) }

// capabilities are those of receive-pack under which a push can be recorded and does nothing but move refs. Push
// options are not among them: on some hosts they make a repository public.
var capabilities = []string{
	"report-status", "report-status-v2", "side-band-64k", "delete-refs", "ofs-delta", "atomic", "quiet", "object-format", "agent",
}

func unknownCapability(c string) bool {
	name, _, _ := strings.Cut(c, "=")
	return !slices.Contains(capabilities, name)
}

// emptyAdvertisement is that of a repository which its first push will create.
var emptyAdvertisement = packet("# service="+string(receivePack)+"\n") + flush +
	packet(strings.Repeat("0", 40)+" capabilities^{}\x00report-status side-band-64k ofs-delta atomic quiet\n") + flush

// filterAdvertisement returns a host's advertisement for a push with only the known capabilities. It adds no-thin and ofs-delta,
// without which git may send a commit as a change to an object that grantd cannot find.
func filterAdvertisement(advertisement io.Reader) (io.Reader, error) {
	_, err := readPacket(advertisement)
	if _, end := readPacket(advertisement); err != nil || !errors.Is(end, errFlush) {
		return nil, errors.New("it does not begin with the name of a service")
	}
	first, err := readPacket(advertisement)
	ref, offered, found := strings.Cut(first, "\x00")
	if err != nil || !found {
		return nil, cmp.Or(err, fmt.Errorf("it says %.300q", first))
	}
	kept := append(slices.DeleteFunc(strings.Fields(offered), unknownCapability), "no-thin", "ofs-delta")
	slices.Sort(kept)
	head := packet("# service="+string(receivePack)+"\n") + flush + packet(ref+"\x00"+strings.Join(slices.Compact(kept), " ")+"\n")
	return io.MultiReader(strings.NewReader(head), advertisement), nil
}

// commands are the start of a push: which refs it would move.
type commands struct {
	refs         []receipt.Ref
	capabilities []string
	// shallow are the commits whose parents the sender lacks.
	shallow []string
}

var (
	shallowLine = regexp.MustCompile(`^shallow ([0-9a-f]{40}|[0-9a-f]{64})\n?$`)
	commandLine = regexp.MustCompile(`^([0-9a-f]+) ([0-9a-f]+) (refs/[^\x00-\x20\x7f]{1,1000})(?:\x00([ -~]{0,1000}))?\n?$`)
)

// readCommands reads up to the pack. It returns what it has read even if it fails.
func readCommands(r io.Reader) (c commands, err error) {
	limited := &io.LimitedReader{R: r, N: maxCommands}
	named := map[string]bool{}
	for {
		line, err := readPacket(limited)
		switch {
		case errors.Is(err, errFlush):
			return c, nil
		case err != nil && limited.N == 0 || len(c.refs) == maxRefs:
			return c, fmt.Errorf("it names more than %d refs, or %d MiB of them: push fewer at a time", maxRefs, maxCommands>>20)
		case err != nil:
			return c, err
		}
		if m := shallowLine.FindStringSubmatch(line); m != nil {
			c.shallow = append(c.shallow, m[1])
			continue
		}
		m := commandLine.FindStringSubmatch(line)
		if m != nil && len(c.refs) == 0 {
			c.capabilities = strings.Fields(m[4])
		}
		if m == nil || len(m[1]) != 2*c.hash().Size() || len(m[2]) != len(m[1]) || !utf8.ValidString(m[3]) || named[m[3]] {
			return c, fmt.Errorf("%.200q is not a command for a further ref", line)
		}
		c.refs = append(c.refs, receipt.Ref{Old: m[1], New: m[2], Name: m[3]})
		named[m[3]] = true
		if i := slices.IndexFunc(c.capabilities, unknownCapability); i >= 0 {
			return c, fmt.Errorf("it asks for %.40q, which grantd does not pass on", c.capabilities[i])
		}
		if !c.has("report-status") && !c.has("report-status-v2") {
			return c, errors.New("it does not ask for report-status, so the host's verdict could not be recorded")
		}
	}
}

func (c commands) has(capability string) bool { return slices.Contains(c.capabilities, capability) }

func (c commands) hash() crypto.Hash {
	if c.has("object-format=sha256") {
		return crypto.SHA256
	}
	return crypto.SHA1
}

// hasPack reports whether a pack follows, which it does unless every ref is to be deleted.
func (c commands) hasPack() bool {
	return slices.ContainsFunc(c.refs, func(r receipt.Ref) bool { return strings.Trim(r.New, "0") != "" })
}

// encode writes the commands afresh, so that the host reads exactly what is recorded.
func (c commands) encode() []byte {
	var out bytes.Buffer
	for _, id := range c.shallow {
		out.WriteString(packet("shallow " + id))
	}
	rest := "\x00 " + strings.Join(c.capabilities, " ")
	for _, ref := range c.refs {
		out.WriteString(packet(ref.Old + " " + ref.New + " " + ref.Name + rest))
		rest = ""
	}
	return append(out.Bytes(), flush...)
}

// The bands of a reply.
const (
	bandReport  = "\x01"
	bandMessage = "\x02"
	bandFatal   = "\x03"
)

// results returns the refs with what the host's reply says of each. It fails unless the reply names them all.
func (c commands) results(reply []byte) ([]receipt.Ref, error) {
	report := bytes.NewBuffer(reply)
	if c.has("side-band-64k") {
		bands := report
		report = new(bytes.Buffer)
		for line, err := readPacket(bands); err == nil; line, err = readPacket(bands) {
			if data, ok := strings.CutPrefix(line, bandReport); ok {
				report.WriteString(data)
			}
		}
	}
	rejected := map[string]string{}
	for line, err := readPacket(report); err == nil; line, err = readPacket(report) {
		status, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch name, why, _ := strings.Cut(rest, " "); status {
		case "ok":
			rejected[name] = ""
		case "ng":
			rejected[name] = fmt.Sprintf("%.200s", cmp.Or(why, "rejected"))
		}
	}
	refs := slices.Clone(c.refs)
	for i, ref := range refs {
		var named bool
		refs[i].Rejected, named = rejected[ref.Name]
		if !named {
			return nil, fmt.Errorf("the reply says nothing of %.200q", ref.Name)
		}
	}
	return refs, nil
}

// rejection returns a reply that rejects every ref, and shows a message if the sender can take one.
func (c commands) rejection(message string) []byte {
	var out bytes.Buffer
	write := func(line string) { out.WriteString(line) }
	if c.has("side-band-64k") {
		out.WriteString(packet(bandMessage + message))
		write = func(line string) { out.WriteString(packet(bandReport + line)) }
	}
	write(packet("unpack ok\n"))
	for _, ref := range c.refs {
		write(packet("ng " + ref.Name + " refused by grantfs\n"))
	}
	write(flush)
	return append(out.Bytes(), flush...)
}

// fatal returns a reply that ends git with a message, and says nothing of the refs.
func (c commands) fatal(message string) []byte {
	if c.has("side-band-64k") {
		return []byte(packet(bandFatal + message))
	}
	return []byte(packet("ERR " + message))
}
