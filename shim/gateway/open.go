package gateway

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/address"
)

// Offsets and flags in packet headers.
const (
	ipv4DestinationOffset = 16
	ipv6DestinationOffset = 24
	tcpFlagsOffset        = 13
	tcpReset              = 0x04
)

// ErrNodeNetwork refuses a sandbox that would share the node's network namespace.
var ErrNodeNetwork = errors.New("link-local addresses cannot be blocked for a sandbox in the node's own network")

// BlockLinkLocal keeps the processes of a network namespace from link-local and cloud metadata addresses, with a packet
// filter inside that namespace. It holds against any process that lacks CAP_NET_ADMIN and CAP_NET_RAW. A prohibiting
// route would not: the kernel ignores a failed route lookup for a socket that is bound to a device.
func BlockLinkLocal(netns *os.File) error {
	theirs, err := netns.Stat()
	if err != nil {
		return err
	}
	ours, err := os.Stat(threadNetwork)
	if err != nil {
		return err
	}
	if os.SameFile(theirs, ours) {
		return ErrNodeNetwork
	}
	nft, err := nftables.New(nftables.WithNetNSFd(int(netns.Fd())))
	if err != nil {
		return err
	}
	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "grantfs"})
	// The last priority sees a packet's destination after any translation by the client's own rules.
	chain := nft.AddChain(&nftables.Chain{
		Table: table, Name: "link-local", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityLast,
	})
	nft.FlushChain(chain) // a pod's namespace outlives its runs
	add := func(verdict expr.Any, matches ...[]expr.Any) {
		nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(slices.Concat(matches...), verdict)})
	}
	accept, tcp := &expr.Verdict{Kind: expr.VerdictAccept}, meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP)
	// IPv6 finds its router through link-local addresses, and the resets below may be addressed to the sandbox's own.
	add(accept, meta(expr.MetaKeyL4PROTO, unix.IPPROTO_ICMPV6))
	add(accept, tcp, field(expr.PayloadBaseTransportHeader, tcpFlagsOffset, []byte{tcpReset}, []byte{tcpReset}))
	for _, prefix := range address.Metadata() {
		// Cloud SDKs probe for credentials here, and a reset makes them fail at once instead of timing out.
		add(&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}, sentTo(prefix), tcp)
		add(&expr.Verdict{Kind: expr.VerdictDrop}, sentTo(prefix))
	}
	if err := nft.Flush(); err != nil {
		return fmt.Errorf("cannot block link-local addresses, for which the kernel needs nf_tables: %w", err)
	}
	return nil
}

func meta(key expr.MetaKey, value byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{value}}}
}

// field matches the packets in whose header the masked bytes at an offset have a value.
func field(header expr.PayloadBase, offset uint32, mask, value []byte) []expr.Any {
	size := uint32(len(value))
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: header, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: mask, Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value},
	}
}

// sentTo matches the packets that go to a range.
func sentTo(p netip.Prefix) []expr.Any {
	family, offset := byte(unix.NFPROTO_IPV4), uint32(ipv4DestinationOffset)
	if p.Addr().Is6() {
		family, offset = unix.NFPROTO_IPV6, ipv6DestinationOffset
	}
	return append(meta(expr.MetaKeyNFPROTO, family),
		field(expr.PayloadBaseNetworkHeader, offset, net.CIDRMask(p.Bits(), p.Addr().BitLen()), p.Addr().AsSlice())...)
}
