package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Scope returns the flags that ask for a scope. People approve what it shows, so it leaves nothing out.
func Scope(s grant.Scope) string {
	var args []string
	repeated := func(flag string, values []string) {
		for _, value := range values {
			args = append(args, flag, value)
		}
	}
	single := func(flag string, set bool, value string) {
		if set {
			args = append(args, flag, value)
		}
	}
	repeated("--read", s.Read)
	repeated("--deny", s.Deny)
	repeated("--write", s.Write)
	repeated("--protect", s.Protect)
	repeated("--scratch", s.Scratch)
	single("--outputs", s.Outputs != "", s.Outputs)
	single("--mode", s.Mode != "", string(s.Mode))
	single("--fork", s.Fork != "", s.Fork)
	single("--ttl", s.TTL != 0, s.TTL.String())
	single("--memory", s.Memory != 0, s.Memory.String())
	single("--cpus", s.CPUs != 0, fmt.Sprint(s.CPUs))
	single("--pids", s.Pids != 0, strconv.FormatInt(s.Pids, 10))
	single("--disk", s.Disk != 0, s.Disk.String())
	single("--isolation", s.Isolation != "", string(s.Isolation))
	single("--capture", s.Capture != nil && *s.Capture, "on")
	single("--capture", s.Capture != nil && !*s.Capture, "off")
	repeated("--egress", s.Egress)
	single("--network", s.Network != "", string(s.Network))
	repeated("--secret", s.Secrets)
	repeated("--model", s.Models)
	single("--budget", s.Budget != 0, strings.TrimPrefix(s.Budget.String(), "$"))
	single("--rate", s.Rate != 0, strconv.FormatInt(s.Rate, 10))
	repeated("--source", grant.SourceTexts(s.Sources))
	repeated("--expose", s.Expose)
	repeated("--image", s.Images)
	if s.MayAsk {
		args = append(args, "--may-ask")
	}
	return Command(args)
}
