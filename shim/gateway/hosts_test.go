package gateway

import (
	"net/http"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestHostsAreCheckedInOneForm(t *testing.T) {
	f := start(t, conf.Node{}, "app.test")
	serve(t, 80, echoRequest)
	for _, host := range []string{"app.test:80", "APP.Test:80", "app.test.:080"} {
		dial(t).expect(200, "app.test /a%2Fb//c?x=1;y Bearer mine", "GET http://"+host+"/a%2Fb//c?x=1;y",
			"Authorization: Bearer mine", "Proxy-Authorization: Basic none")
		tunnelTo(t, host).expect(200, "other.test /", "GET /")
	}
	same(t, "events", f.events(), "map[connected app.test:80:6]")
}

func TestARefusedNameIsNeverResolved(t *testing.T) {
	f := start(t, conf.Node{}, "app.test", "*.wild.test")
	dialled := serve(t, 80, echoRequest)
	for host, flag := range map[string]string{
		"other.test:80": "other.test", "app.test:81": "app.test:81", "app.test.other.test:80": "app.test.other.test",
		"wild.test:80": "wild.test", "notwild.test:80": "notwild.test", opened + ":80": opened, "[::ffff:" + opened + "]:80": opened,
	} {
		hint := "grantfs ask --egress " + flag
		dial(t).expect(403, hint, "GET http://"+host+"/")
		if reply := dial(t).expect(403, hint, "CONNECT "+host); !strings.Contains(reply.Status, hint) {
			t.Errorf("the status line %q lacks the hint", reply.Status)
		}
	}
	dial(t).expect(403, "--egress other.test", "GET http://app.test@other.test/")
	for _, host := range []string{
		"app.test\x00.wild.test:80", "other.test%00.wild.test:80", "app.test..:80", ".wild.test:80", "é.wild.test:80",
		"2130706434:80", "0x7f.2:80", "127.0.0.02:80", "[fe80::1%25lo]:80", "app.test:65616", ":80",
	} {
		dial(t).expect(400, "", "GET http://"+host+"/")
		dial(t).expect(400, "", "CONNECT "+host)
	}
	same(t, "lookups", f.lookedUp(), "[]")
	same(t, "dialled", dialled(), "[]")
	same(t, "refusals of other.test", f.events()["refused other.test:80"], "3")
}

func TestOnlyACheckedAddressIsDialled(t *testing.T) {
	f := start(t, conf.Node{}, "*")
	dialled := serve(t, 80, echoRequest)
	const hint = "add " + shut + "/32 to egress_addresses in its configuration"
	for _, host := range []string{"inside.test:80", shut + ":80", "[::ffff:" + shut + "]:80"} {
		dial(t).expect(403, hint, "GET http://"+host+"/")
		dial(t).expect(403, hint, "CONNECT "+host)
	}
	for _, host := range []string{"localhost:443", "[::1]:443", "0.0.0.0:80", "[::]:80"} {
		dial(t).expect(403, "in its configuration", "CONNECT "+host)
	}
	same(t, "refusals of inside.test", f.events()["refused inside.test:80"], "2")

	f.resolve("changing.test", opened, shut)
	tunnelTo(t, "changing.test:80").expect(200, "/", "GET /")
	dial(t).expect(403, hint, "CONNECT changing.test:80")
	f.resolve("mixed.test", shut+" "+opened)
	tunnelTo(t, "mixed.test:80").expect(200, "/", "GET /")
	same(t, "dialled", dialled(), "["+opened+" "+opened+"]")
}

func TestTheNodesPublicAddressIsClosed(t *testing.T) {
	const own = "192.31.196.9" // in no special range
	ip(t, "address add "+own+" dev lo")
	defer ip(t, "address del "+own+"/32 dev lo")
	start(t, conf.Node{}, own)
	dialled := serve(t, 80, echoRequest)
	dial(t).expect(403, own+"/32 to egress_addresses in its configuration", "CONNECT "+own+":80")
	same(t, "dialled", dialled(), "[]")
}

func TestARedirectIsNotFollowed(t *testing.T) {
	f := start(t, conf.Node{}, "app.test")
	serve(t, 80, http.RedirectHandler("http://other.test/", http.StatusFound).ServeHTTP)
	c := dial(t)
	next := c.expect(302, "", "GET http://app.test/").Header.Get("Location")
	c.expect(403, "--egress other.test", "GET "+next)
	same(t, "lookups", f.lookedUp(), "[app.test]")
}

func TestAHostThatIsAwayIsNoRefusal(t *testing.T) {
	f := start(t, conf.Node{}, "*.test")
	dial(t).expect(502, "connection refused", "GET http://app.test/")
	dial(t).expect(502, "cannot connect to unknown.test:443: no such host", "CONNECT unknown.test:443")
	same(t, "refusals", len(f.options.Log.Refusals()), "0")
}

func TestAHostThatCannotBeRecordedIsNotReached(t *testing.T) {
	f := start(t, conf.Node{}, "app.test")
	check(t, f.options.Log.Close())
	dial(t).expect(502, "file already closed", "CONNECT app.test:80")
	same(t, "lookups", f.lookedUp(), "[]")
}

func TestAWidenedGrantTakesEffect(t *testing.T) {
	f := start(t, conf.Node{})
	serve(t, 80, echoRequest)
	c := dial(t)
	c.expect(403, "--egress app.test", "GET http://app.test/")
	f.allow("app.test")
	c.expect(200, "app.test /", "GET http://app.test/")
}

func TestAnOpenNetworkIsNotTheNodes(t *testing.T) {
	f := start(t, conf.Node{})
	f.claims.Store(&grant.Claims{Network: grant.OpenNetwork})
	dial(t).expect(403, "--egress app.test", "CONNECT app.test:80")
}
