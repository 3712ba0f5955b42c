package integration

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

var sdkPython = flag.String("sdk-python", "", "the `path` of a Python that has E2B's SDK, for TestSDKInPython")

// sdkOptions put the workspaces of sandboxes in the rig's one bucket.
func sdkOptions() rig.Options {
	return rig.Options{
		Grantd: "sandboxes: s3://demo/own\npolicy: " + policyFile,
		Node:   "egress_addresses: [127.0.0.2/32]",
		Files:  map[string]string{policyFile: "", "/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 allowed.example other.example\n"},
	}
}

// sdkProject returns a directory with the scripts in testdata/sdk, in which Node finds E2B's SDK.
func sdkProject(t *testing.T, r *rig.Rig) string {
	t.Setenv("PATH", rig.SDKDir+"/env/bin:"+os.Getenv("PATH"))
	dir := r.TempDir()
	r.Check(os.CopyFS(dir, os.DirFS(filepath.Join(rig.Source(), "integration/testdata/sdk"))))
	r.Check(os.Symlink(rig.SDKDir+"/node_modules", dir+"/node_modules"))
	return dir
}

// runSDK runs commands with the variables of `grantfs env`. It stops if that fails, so that the SDK has no other address.
func runSDK(r *rig.Rig, dir, image, commands string) rig.Result {
	cmd := r.Script(dir, "variables=$(grantfs env); eval \"$variables\"\nexport IMAGE="+image+"\n"+commands)
	cmd.Timeout = buildTimeout // the rig's own timeout ends one that hangs
	return cmd.Run()
}

func testSDKScript(t *testing.T, script string, image func(*rig.Rig) string) {
	r := rig.New(t, sdkOptions())
	service := r.Serve()
	dir := sdkProject(t, r)
	wantText(t, runSDK(r, dir, image(r), "node --test-reporter=tap "+script).OK(), "# fail 0")
	service.Stop()
	awaitNoSandbox(r)
}

func TestSDKCommandsAndFiles(t *testing.T) { testSDKScript(t, "inside.mjs", (*rig.Rig).Busybox) }

func TestSDKLifecycle(t *testing.T) { testSDKScript(t, "lifecycle.mjs", (*rig.Rig).Busybox) }

func TestSDKPorts(t *testing.T) { testSDKScript(t, "ports.mjs", (*rig.Rig).Debian) }

func TestSDKGrants(t *testing.T) {
	const policy = `access:
  - names: app
    mint:
      read: s3://demo/src
      write: [s3://demo/build, s3://demo/own/app]
      images: %s
      egress: [allowed.example, "other.example:5432"]
`
	r := rig.New(t, sdkOptions())
	admit(r, "app", fmt.Sprintf(policy, r.Busybox()))
	r.Grantd.Restart()
	r.Put("src/a", "one\n")
	r.Put("secret", "two\n")
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "reached\n") }))
	r.Check(web.Listener.Close())
	var err error
	web.Listener, err = net.Listen("tcp", "127.0.0.2:80")
	r.Check(err)
	web.Start()
	defer web.Close()
	service := r.Serve("--default-image", r.Busybox())

	token := r.Mint("--agent", "app", "--read", "build")
	id := runSDK(r, sdkProject(t, r), r.Busybox(), "E2B_API_KEY=$(cat "+credentialFile+") TOKEN="+token+" node grants.mjs").OK()

	r.Holds("build/by-file-call", "one\n")
	r.Holds("build/by-command", "one\n")
	r.Holds("src/a", "one\n")
	own := strings.Join(r.Keys("own/app/"), "\n")
	wantText(t, own, "/mine")
	wantText(t, verifiedReceipt(r, id), "cp src/a build/by-command", "build/by-file-call", "allowed.example")
	service.Stop()
	awaitNoSandbox(r)
}

func TestSDKAsTheManualShowsIt(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a", "one\n")
	manualAlpine(r)
	r.Grantfs("env").Exits(1, "the sandbox service is not running", "grantfs serve")
	r.Serve()
	dir := sdkProject(t, r)
	r.WriteFile(dir+"/example.mjs", manualTexts(r, "sdk.md", "", "js")[0])

	r.Sh(dir, manualTexts(r, "sdk.md", "", "sh")[0]+"\nnode --import ./common.mjs example.mjs").Prints("hello\n a")

	r.Holds("build/list", "a\n")
}

func TestSDKInPython(t *testing.T) {
	if *sdkPython == "" {
		t.Skip("give -sdk-python a Python that has the package e2b") //nolint:forbidigo // neither Debian nor conda-forge has it
	}
	r := rig.New(t, sdkOptions())
	r.Put("src/a", "one\n")
	manualAlpine(r)
	service := r.Serve()
	dir := sdkProject(t, r)
	r.WriteFile(dir+"/example.py", manualTexts(r, "sdk.md", "", "python")[0])

	runSDK(r, dir, r.Busybox(), *sdkPython+" example.py").Prints("hello\n a")
	r.Holds("build/list", "a\n")
	runSDK(r, dir, r.Busybox(), *sdkPython+" python.py").Exits(0, "Ran 6 tests")

	service.Stop()
	awaitNoSandbox(r)
}
