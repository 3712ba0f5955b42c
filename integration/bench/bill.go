package main

import (
	"strings"

	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// A bill counts requests by the classes in which S3 prices them.
type bill [len(classes)]int

var classes = [...]string{"PUT", "GET", "free"}

// billed sorts the requests so far. The class of PUT has COPY, POST and LIST too, and that of GET every other read.
func billed(proxy *s3proxy.Proxy) (b bill) {
	for _, request := range proxy.Requests() {
		switch request.Op {
		case s3proxy.Put, s3proxy.Copy, s3proxy.List, s3proxy.Create, s3proxy.Part, s3proxy.PartCopy, s3proxy.Complete, s3proxy.Uploads:
			b[0]++
		case s3proxy.Delete, s3proxy.DeleteMany, s3proxy.Abort:
			b[2]++
		default:
			b[1]++
		}
	}
	return b
}

func (b bill) total() int { return b[0] + b[1] + b[2] }

// bill shows the median of each class.
func (o *outcome) bill() string {
	var counts []string
	for i := range classes {
		counts = append(counts, digits(median(o, func(s sample) int { return s.bill[i] })))
	}
	return strings.Join(counts, " / ")
}
