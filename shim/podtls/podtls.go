// Package podtls connects the sandbox service to the control endpoint of a pod, over the pod's IP address.
//
// Each side accepts just one key of the other's. The service derives both from its secret and the pod's name, so any
// replica reaches any pod. The pod's annotation has the shim's private key but only the public half of the service's,
// so reading a pod does not let anyone control it.
package podtls

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"slices"
)

// Port is where the shim listens, in the pod's network namespace.
const Port = "7445"

// minSecret is the size of the keys that are derived from a secret.
const minSecret = ed25519.SeedSize

// Service is the service's side.
type Service struct{ secret []byte }

// NewService returns the side of the replicas that share a random secret.
func NewService(secret []byte) (*Service, error) {
	if len(secret) < minSecret {
		return nil, fmt.Errorf("it has %d bytes, and needs at least %d", len(secret), minSecret)
	}
	return &Service{secret}, nil
}

func (s *Service) key(side, pod string) ed25519.PrivateKey {
	mac := hmac.New(sha256.New, s.secret)
	mac.Write([]byte("grantfs pod control 1\x00" + side + "\x00" + pod))
	return ed25519.NewKeyFromSeed(mac.Sum(nil))
}

func public(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// Annotation returns the text that Listen needs in a pod.
func (s *Service) Annotation(pod string) string {
	return base64.RawURLEncoding.EncodeToString(slices.Concat(s.key("shim", pod).Seed(), public(s.key("service", pod))))
}

// Dial connects to a pod's shim at HOST:PORT.
func (s *Service) Dial(ctx context.Context, pod, address string) (net.Conn, error) {
	config, err := pinned(s.key("service", pod), public(s.key("shim", pod)))
	if err != nil {
		return nil, err
	}
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return plainConn{conn}, nil
}

// plainConn hides TLS from net/http, which speaks HTTP/2 with no negotiation only on a connection that seems plain.
type plainConn struct{ net.Conn }

// pinned returns the configuration of a client or a server that accepts only one peer.
func pinned(own ed25519.PrivateKey, peer ed25519.PublicKey) (*tls.Config, error) {
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public(own), own)
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: own}},
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // there is no authority; VerifyConnection checks the key itself
		VerifyConnection: func(state tls.ConnectionState) error {
			if !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the other end has the wrong key")
			}
			return nil
		},
	}, err
}
