#!/bin/sh
# Installs whatever the rig lacks on Debian or Ubuntu. The argument "debian" adds what only the tests use, and "bench" what
# the benchmarks do. After "debian", "stock" adds the virtual machines of `make test`, "vm" those of `make test-vm`, and
# "agents" the image of coding agents, at their newest versions if "latest" follows.
set -eu
cd "$(dirname "$0")"
cache=/var/cache/grantfs-test

if [ "$(id -u)" != 0 ]; then
	echo "the tests, the demo and the benchmarks need root: run make with sudo" >&2
	exit 1
fi
umask 022
export LC_ALL=C # apt's output is parsed below
mkdir -p $cache
exec 9<$cache
flock 9

updated=
apt() {
	if [ -z "$updated" ]; then
		# One unreachable source is no reason to stop: the next command fails if it matters.
		apt-get update -qq || true
		updated=yes
	fi
	# Ubuntu would restart the services whose libraries have changed.
	DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq "$@"
}

# need PROGRAM:PACKAGE… installs the packages whose program or file is missing. It never removes one to make room.
need() {
	missing=
	for pair; do
		case $pair in
		/*) [ -e "${pair%:*}" ] ;;
		*) command -v "${pair%:*}" >/dev/null ;;
		esac || missing="$missing ${pair#*:}"
	done
	if [ -n "$missing" ]; then
		echo "installing$missing"
		# shellcheck disable=SC2086
		apt install -y --no-install-recommends --no-remove $missing >/dev/null
	fi
}

# make_once NAME STAMP COMMAND… runs the command to fill $cache/NAME, unless it was filled from the same STAMP.
make_once() {
	name=$1 stamp=$2
	shift 2
	if [ ! -d "$cache/$name" ] || [ "$(cat "$cache/$name.stamp" 2>/dev/null)" != "$stamp" ]; then
		echo "preparing $cache/$name"
		rm -rf --one-file-system "$cache/$name.partial"
		mkdir "$cache/$name.partial"
		"$@" "$cache/$name.partial"
		rm -rf --one-file-system "${cache:?}/$name"
		mv "$cache/$name.partial" "$cache/$name"
		echo "$stamp" >"$cache/$name.stamp"
	fi
}

build_pinned() {
	CGO_ENABLED=0 GOBIN=$1 go install tool
}

# build_nerdctl ARCH DIR builds nerdctl for a guest of another architecture. Debian has no package of it.
build_nerdctl() {
	CGO_ENABLED=0 GOARCH=$1 go build -ldflags=-s -o "$2" github.com/containerd/nerdctl/v2/cmd/nerdctl
}

# These packages are unpacked and not installed, so that no service starts and none of the machine's own programs is replaced.
unpacked="containerd busybox-static containernetworking-plugins"

# unpack PACKAGES DIR extracts the distribution's packages, without their dependencies.
unpack() (
	cd "$2"
	mkdir -p usr/bin
	ln -s usr/bin bin
	# shellcheck disable=SC2086
	apt download -o APT::Sandbox::User=root $1
	for package in *.deb; do
		dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink
		rm "$package"
	done
)

# unpack_postgres DIR extracts the server, whose package has its version in its name. It installs the libraries that the
# server needs, except LLVM, which is large and optional.
unpack_postgres() {
	apt check
	server=$(apt-cache depends postgresql | sed -n 's/.*Depends: \(postgresql-[0-9]*\)$/\1/p')
	# shellcheck disable=SC2046
	apt install -y --no-install-recommends --no-remove --no-upgrade \
		$(apt-cache depends "$server" | sed -n '/llvm/d; s/.*Depends: \(lib.*\)/\1/p') >/dev/null
	unpack "$server" "$1"
}

# fetch_programs PACKAGES DIR fetches conda-forge packages and keeps only their programs, which must be self-contained.
fetch_programs() {
	# shellcheck disable=SC2086
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge --prefix "$2/env" $1 >/dev/null
	ln -L "$2"/env/bin/* "$2"
	micromamba env remove --quiet --yes --prefix "$2/env" >/dev/null
}

# need_program NAME PACKAGES provides a program that Debian lacks, and those that go with it. Fetching them takes seconds,
# and building them from the Go module in the directory NAME takes minutes.
need_program() {
	if command -v micromamba >/dev/null; then
		make_once "$1" "$2" fetch_programs "$2"
	else
		make_once "$1" "$2" "build_$1"
	fi
}

build_gitea() {
	CGO_ENABLED=1 GOBIN=$1 go -C gitea install -ldflags=-s -tags sqlite,sqlite_unlock_notify tool
	source=$(go -C gitea list -m -f '{{.Dir}}' code.gitea.io/gitea)
	cp -r "$source/options" "$source/public" "$source/templates" "$1"
}

build_minio() {
	CGO_ENABLED=0 GOBIN=$1 go -C minio install -ldflags=-s tool
}

build_kubelet() {
	version=$(go -C kubelet list -m -f '{{.Version}}' k8s.io/kubernetes)
	CGO_ENABLED=0 GOBIN=$1 go -C kubelet install -ldflags="-s -X k8s.io/component-base/version.gitVersion=$version" tool
	mv "$1/server" "$1/etcd"
}

build_runc() {
	need pkg-config:pkg-config /usr/include/seccomp.h:libseccomp-dev
	CGO_ENABLED=1 GOBIN=$1 go -C runc install -ldflags=-s -tags seccomp tool
}

# unpack_trixie PACKAGES DIR unpacks packages of Debian 13 and all that they depend on. Ubuntu's keyring can be too old for it.
unpack_trixie() {
	need mmdebstrap:mmdebstrap
	unshare --mount mmdebstrap --quiet --mode=root --variant=extract --include="$1" \
		--keyring=$cache/debian/usr/share/keyrings/debian-archive-keyring.gpg trixie "$2"
}

# runsc is static, so it runs on any release.
unpack_runsc() {
	unpack_trixie runsc "$1/all"
	mv "$1/all/usr/bin/runsc" "$1"
	rm -rf --one-file-system "$1/all"
}

# fetch_sdk NODE SDK DIR installs E2B's SDK, and a Node that is new enough for it if micromamba can fetch one.
fetch_sdk() {
	if command -v micromamba >/dev/null; then
		micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$3/env" "$1" >/dev/null
	else
		echo "without micromamba, E2B's SDK is tested on the machine's own Node; it asks for 22.19 or later" >&2
		need node:nodejs npm:npm
	fi
	PATH=$3/env/bin:$PATH NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
		npm install --prefix "$3" --ignore-scripts --no-audit --no-fund --no-update-notifier "$2" >/dev/null
}

need curl:curl runc:runc fusermount3:fuse3 git:git iptables:iptables ip:iproute2 rclone:rclone /usr/bin/time:time \
	/etc/ssl/certs/ca-certificates.crt:ca-certificates
make_once distro "$unpacked" unpack "$unpacked"
make_once bin "$(cat go.mod go.sum | sha256sum)" build_pinned
if [ "${1-}" = bench ]; then
	need s3fs:s3fs make:make node:nodejs sqlite3:sqlite3 zstd:zstd
fi
if [ "${1-}" = debian ] || [ "${1-}" = bench ]; then
	# The race detector needs the C compiler too.
	need gcc:gcc /usr/include/stdio.h:libc6-dev debootstrap:debootstrap \
		/usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
	make_once debian "$(sha256sum <debian-rootfs.sh)" unshare --mount ./debian-rootfs.sh
	make_once runsc runsc unpack_runsc
	make_once postgres postgresql unpack_postgres
	# Some tests build programs inside the rig, which has no network.
	go -C ../.. mod download
fi
if [ "${1-}" = bench ]; then
	need npm:npm
	make_once tasks "$(cat debian-rootfs.sh tasks-rootfs.sh | sha256sum)" unshare --mount ./tasks-rootfs.sh $cache/debian
fi
if [ "${1-}" = debian ]; then
	need python3:python3 systemd-analyze:systemd sqlite3:sqlite3 pg_dump:postgresql-client openssl:openssl \
		s3fs:s3fs zstd:zstd
	# Ubuntu's Chromium is a snap, which starts snapd and cannot see a test's files.
	trixie="chromium docker.io docker-cli"
	make_once trixie "$trixie" unpack_trixie "$trixie"
	# A pod's user namespace takes runc 1.2, which Debian lacks.
	make_once runc "$(cat runc/go.mod runc/go.sum | sha256sum)" build_runc
	# The test of the package runs this inside the rig.
	CGO_ENABLED=0 go -C nfpm tool nfpm --version >/dev/null
	need_program gitea gitea=1.25.5
	need_program minio minio-server=2025.01.20.14.49.07
	if command -v micromamba >/dev/null; then
		make_once garage garage=2.2.0 fetch_programs garage=2.2.0
	elif [ ! -d $cache/garage ] && ! command -v garage >/dev/null; then
		echo "the tests on Garage will be skipped: they need garage on the PATH, or micromamba to fetch it" >&2
	fi
	need_program kubelet "kubernetes-node=1.34.3 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16"
	sdk="nodejs=24 e2b@2.62.1"
	# shellcheck disable=SC2086
	make_once sdk "$sdk" fetch_sdk $sdk
fi

# build_agents VERSION DIR follows the image's recipe in the manual. npm trusts the same authorities as this machine.
build_agents() {
	need mmdebstrap:mmdebstrap
	# shellcheck disable=SC2016
	unshare --mount mmdebstrap --quiet --mode=root --variant=minbase --dpkgopt=force-unsafe-io \
		--keyring=$cache/debian/usr/share/keyrings/debian-archive-keyring.gpg \
		--customize-hook="upload $recipe /tmp/install.sh" --customize-hook='upload /etc/ssl/certs/ca-certificates.crt /tmp/ca' \
		--customize-hook='NODE_EXTRA_CA_CERTS=/tmp/ca chroot "$1" env -u APT_CONFIG sh /tmp/install.sh '"$1"' >/dev/null' trixie "$2"
}

if [ "${1-}" = agents ]; then
	need tmux:tmux
	recipe=../../docs/deploy/agents/install.sh
	make_once "agents${2:+-$2}" "$(sha256sum <$recipe)${2:+$(date +%F)}" build_agents "${2-}"
fi

# need_vm NAME SUITE ARCH [rig] provides the image of a stock machine, and its emulator.
need_vm() {
	case $3 in
	amd64) need qemu-system-x86_64:qemu-system-x86 ;;
	arm64) need qemu-system-aarch64:qemu-system-arm ;;
	esac
	need qemu-img:qemu-utils ssh:openssh-client mmdebstrap:mmdebstrap mke2fs:e2fsprogs depmod:kmod cpio:cpio xz:xz-utils
	image=vm-$1
	shift
	make_once "$image" "$(sha256sum <vm-image.sh)" env KEYRING=$cache/debian/usr/share/keyrings/debian-archive-keyring.gpg \
		unshare --mount ./vm-image.sh "$@"
}

if [ "${1-}" = stock ] || [ "${1-}" = vm ]; then
	need_vm debian12 bookworm "$(dpkg --print-architecture)"
	need_vm debian13 trixie "$(dpkg --print-architecture)"
fi
if [ "${1-}" = vm ]; then
	need_vm debian12-rig bookworm "$(dpkg --print-architecture)" rig
	need_vm debian13-rig trixie "$(dpkg --print-architecture)" rig
	need_vm debian13-arm64 trixie arm64
	make_once bin-arm64 "$(cat go.mod go.sum | sha256sum)" build_nerdctl arm64
fi
