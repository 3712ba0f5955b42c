package integration

import (
	"regexp"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestRunPutsARequestToTheUserAtItsTerminal(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("docs/guide", "the guide\n")
	for _, flags := range []string{"-it", ""} {
		session := inTerminal(r, `before=$(stty -g); grantfs run --workspace s3://demo --read src --may-ask `+flags+` `+r.Busybox()+
			` sh -c 'grantfs ask --read docs --reason "to see" && cat docs/guide'; [ "$(stty -g)" = "$before" ]`).Start()
		session.Await("Ctrl-C leaves it")
		session.Send(regexp.MustCompile(`yes \d{6}`).FindString(session.Output()) + "\r")
		session.Await("the guide")
		session.Wait().OK()
	}
}
