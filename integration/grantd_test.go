package integration

import (
	"net"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestGrantdLooksAfterItsStore(t *testing.T) {
	r := rig.New(t, rig.Options{Builtin: true})
	stores := func() []int { return r.PIDs("grantfs-store") }
	r.Sh("/", `echo kept | grantfs ws put --workspace s3://new-bucket a`).OK()
	r.Sh("/", `find /var/lib/grantfs/grantd -maxdepth 1 -perm /077`).Prints("")
	r.Command("grantd", "serve").Run().Exits(1, "another grantd is using /var/lib/grantfs")
	r.Command("grantd", "serve", "--state-dir", r.TempDir()).Run().Exits(1, "another grantd is listening")
	settings := r.Command("grantd", "store-env").Run().OK()

	r.Check(syscall.Kill(stores()[0], syscall.SIGKILL))
	r.Eventually("the store to be back", func() bool { return r.Grantfs("ws", "cat", "--workspace", "s3://new-bucket", "a").Stdout == "kept\n" })

	r.Grantd.Kill()
	r.Eventually("the store to die with grantd", func() bool { return len(stores()) == 0 })
	r.Sh("/", `grantd serve & grantfs ws cat --workspace s3://new-bucket a; kill $!; wait $!`).Prints("kept")
	if left := stores(); len(left) > 0 {
		t.Errorf("a grantd that was asked to stop left the store %v", left)
	}
	r.Grantd.Start()
	r.Command("grantd", "store-env").Run().Prints(settings)
}

func TestGrantdStopsCleanlyWhileItStarts(t *testing.T) {
	r := rig.New(t, rig.Options{})
	database, err := net.Listen("tcp", "127.0.0.1:0")
	r.Check(err)
	defer database.Close()
	dir := r.TempDir()
	r.WriteFile(dir+"/grantd.yaml", "ledger: postgres://grantd@"+database.Addr().String()+"/ledger\nsecrets_key_file: key")
	serve := r.Command("grantd", "serve", "--config", dir+"/grantd.yaml", "--store", r.Proxy.URL, "--state-dir", dir, "--socket", dir+"/socket")
	serve.Env = r.Grantd.Env
	grantd := serve.Start()

	// The database never answers, so grantd is still opening its ledger when the signal comes.
	accepted := make(chan net.Conn, 1)
	go func() {
		if conn, err := database.Accept(); err == nil {
			accepted <- conn
		}
	}()
	r.Eventually("grantd to call the database", func() bool { return len(accepted) > 0 || grantd.Ended() })
	grantd.Signal(syscall.SIGTERM)
	grantd.Wait().Exits(0, "shutting down before serving")
	r.Check((<-accepted).Close())
}

func TestGrantdRefusesABadSetUp(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	for config, message := range map[string]string{
		"policy: absent.yaml":          filepath.Join(dir, "absent.yaml"),
		"history: 1d\nhistroy: 2d":     "line 2",
		"history: 0s":                  "history cannot be empty or zero",
		"ledger: ''":                   "ledger cannot be empty or zero",
		"console: 0.0.0.0:7433":        "not a loopback address",
		"monitor: 9464":                "set monitor to a free HOST:PORT",
		"store: s3.example.com":        "not builtin, aws or the URL",
		"store: s3://demo":             "each grant names its bucket",
		"tls: {listen: '127.0.0.1:0'}": "needs all of",
		"socket: grantd.yaml":          "cannot listen on",
	} {
		r.WriteFile(dir+"/grantd.yaml", config)
		r.Command("grantd", "serve", "--config", dir+"/grantd.yaml", "--state-dir", dir).Run().Exits(1, message)
		r.Command("cat", dir+"/grantd.yaml").Run().Prints(config)
	}
	r.Command("grantd", "serve", "--store", "").Run().Exits(1, "--store is empty")
	r.Command("grantd", "serve", "--stor", "builtin").Run().Exits(1, "grantd serve --help")
	r.Command("grantd", "store-env").Run().Exits(1, "holds no built-in store")
}

func TestGrantdServesARemoteNode(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: tlsConfig(tlsAddress), Files: tlsFiles(t)})
	admit(r, "node-1", "access: [{names: node-1, roles: node, vouches_for: builder}]")
	r.Grantd.Restart()
	r.Put("src/a", "text")
	token, other := r.Mint("--read", "src"), r.Mint("--agent", "other")

	r.SetNode("{grantd: 'https://" + tlsAddress + "', credential_file: " + credentialFile + "}")
	r.Grantfs("runs", "ls").Exits(1, "ca_file")
	r.SetNode(remoteNode(tlsAddress))
	r.Sandbox(token, r.Busybox(), `cp src/a outputs/copy`).Run().OK()
	r.Holds("outputs/copy", "text")
	r.Grantfs("ws", "ls", "--grant", other).Exits(1, "its audience is other, and you are node-1")
	r.Grantfs("ws", "ls", "--workspace", rig.Workspace).Exits(1, "does not let node-1 grant anything")
}

func TestWorkspaceAPIAsTheManualShowsIt(t *testing.T) {
	r := rig.New(t, rig.Options{})
	out := r.Sh("/", manualTexts(r, "api.md", "", "sh")[0]).OK()
	wantText(t, out, `second{"item":{"path":"notes/plan.txt"`, `"text":"second draft"`, `"media_type":"text/csv"`)
	r.Holds("outputs/scores.csv", "name,score\n")
	if _, left := r.Lookup("notes/plan.txt"); left {
		t.Error("the file was not deleted")
	}
}
