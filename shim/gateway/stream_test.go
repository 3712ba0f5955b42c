package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/conf"
)

// echoBody sends back each part of a request's body as it arrives.
func echoBody(w http.ResponseWriter, req *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for r := bufio.NewReader(req.Body); control.Flush() == nil; {
		line, err := r.ReadString('\n')
		if err != nil {
			return
		}
		fmt.Fprint(w, line)
	}
}

// conversation is a request whose body is still being sent while its reply is read.
type conversation struct {
	*client
	reply *bufio.Reader
}

// converse begins a conversation with echoBody along each way through the gateway.
func converse(t *testing.T) (*fixture, map[string]conversation) {
	f := start(t, grantdAt(t, echoBody), "app.test")
	serve(t, 80, echoBody)
	all := map[string]conversation{}
	for target, c := range map[string]*client{"http://app.test/": dial(t), "/models/x": dial(t), "/": tunnelTo(t, "app.test:80")} {
		all[target] = conversation{c, bufio.NewReader(c.send("POST "+target, "Transfer-Encoding: chunked").Body)}
	}
	return f, all
}

// Each line is sent only once the one before has come back, so any buffering in either direction is a deadlock.
func TestNothingIsBuffered(t *testing.T) {
	_, all := converse(t)
	for target, c := range all {
		for i := range 5 {
			fmt.Fprintf(c, "2\r\n%d\n\r\n", i)
			line, err := c.reply.ReadString('\n')
			check(t, err)
			same(t, target, line, fmt.Sprintln(i))
		}
		fmt.Fprint(c, "0\r\n\r\n")
		_, err := io.ReadAll(c.reply)
		check(t, err)
	}
}

// A reply may begin, and even end, before the transport is done with the request's body.
func TestQuickRepliesToUploadsArriveWhole(t *testing.T) {
	start(t, grantdAt(t, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		_, _ = w.Write(body)
	}))
	defer http.DefaultClient.CloseIdleConnections()
	for i := range 300 {
		sent := strings.Repeat("x", 1<<(i%19))
		reply, err := http.Post("http://"+Address+"/models/x", "text/plain", strings.NewReader(sent))
		check(t, err)
		got, err := io.ReadAll(reply.Body)
		reply.Body.Close()
		if err != nil || string(got) != sent {
			t.Fatalf("got %d of %d bytes: %s, %v", len(got), len(sent), reply.Status, err)
		}
	}
}

func TestAStopClosesEverything(t *testing.T) {
	f, all := converse(t)
	close(f.stopped)
	for target, c := range all {
		if _, err := io.ReadAll(c.reply); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: got %v, want a broken stream", target, err)
		}
	}
	f.Close()
	if conn, err := net.Dial("tcp", Address); err == nil {
		conn.Close()
		t.Error("the gateway still listens")
	}
}

func TestATunnelKeepsEarlyBytesAndHalfCloses(t *testing.T) {
	start(t, conf.Node{}, "app.test:7")
	listener, err := net.Listen("tcp", opened+":7")
	check(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			all, _ := io.ReadAll(conn)
			fmt.Fprintf(conn, "got %s", all)
			conn.Close()
		}
	}()
	c := dial(t)
	fmt.Fprint(c, "CONNECT app.test:7 HTTP/1.1\r\n\r\nearly")
	check(t, c.CloseWrite())
	all, err := io.ReadAll(c.r)
	check(t, err)
	same(t, "the reply", string(all), "HTTP/1.1 200 Connection established\r\n\r\ngot early")
}

func TestConnectionsAndHeadersAreBounded(t *testing.T) {
	start(t, conf.Node{}, "app.test")
	serve(t, 80, echoRequest)
	var last *client
	for range maxConnections {
		last = tunnelTo(t, "app.test:80")
	}
	dial(t).expect(503, "fewer requests at once", "GET http://app.test/")
	last.Close()
	for deadline := time.Now().Add(testTimeout); ; time.Sleep(time.Millisecond) {
		last = dial(t)
		if last.send("HEAD http://app.test/").StatusCode == http.StatusOK {
			break
		}
		last.Close()
		if time.Now().After(deadline) {
			t.Fatal("a closed tunnel's place is not given back")
		}
	}
	same(t, "a huge header", last.send("GET http://app.test/", "Big: "+strings.Repeat("x", 2*maxHeader)).StatusCode, "431")
}

// BenchmarkRequest reports as added-ns/op how much longer a small request takes through the gateway than without it.
func BenchmarkRequest(b *testing.B) {
	node := grantdAt(b, echoRequest)
	start(b, node, opened)
	serve(b, 80, echoRequest)
	proxy := http.ProxyURL(&url.URL{Scheme: "http", Host: Address})
	toGrantd := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", node.Grantd) }
	tunnelled := func(_ context.Context, _, host string) (net.Conn, error) {
		conn, err := net.Dial("tcp", Address)
		if err == nil {
			_, err = connect(conn, "", host)
		}
		return conn, err
	}
	const host = "http://" + opened
	for _, c := range []struct {
		name, url        string
		without, through *http.Transport
	}{
		{"plain", host, &http.Transport{}, &http.Transport{Proxy: proxy}},
		{"tunnel", host, &http.Transport{}, &http.Transport{DialContext: tunnelled}},
		{"new-tunnel", host, &http.Transport{DisableKeepAlives: true}, &http.Transport{DialContext: tunnelled, DisableKeepAlives: true}},
		{"broker", "http://" + Address + "/models/x", &http.Transport{DialContext: toGrantd}, &http.Transport{}},
	} {
		b.Run(c.name, func(b *testing.B) {
			timed := func(via *http.Transport) time.Duration {
				began := time.Now()
				reply, err := (&http.Client{Transport: via}).Get(c.url)
				check(b, err)
				defer reply.Body.Close()
				if _, err := io.Copy(io.Discard, reply.Body); err != nil || reply.StatusCode != http.StatusOK {
					b.Fatal(reply.Status, err)
				}
				return time.Since(began)
			}
			var added time.Duration
			for b.Loop() {
				added += timed(c.through) - timed(c.without)
			}
			b.ReportMetric(float64(added)/float64(b.N), "added-ns/op")
		})
	}
}
