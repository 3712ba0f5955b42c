package address

import (
	"cmp"
	"net"
	"net/url"
)

// DefaultPort returns the port of the scheme http or https, and "" for any other.
func DefaultPort(scheme string) string {
	return map[string]string{"http": "80", "https": "443"}[scheme]
}

// Port returns the port that a URL leads to.
func Port(u *url.URL) string { return cmp.Or(u.Port(), DefaultPort(u.Scheme)) }

// HostPort returns the HOST:PORT that a URL leads to.
func HostPort(u *url.URL) string { return net.JoinHostPort(u.Hostname(), Port(u)) }
