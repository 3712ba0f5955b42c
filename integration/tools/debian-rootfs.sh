#!/bin/sh
# Builds in $1 the root file system of the Debian test image.
set -eu
root=${1:?}
debootstrap --variant=minbase bookworm "$root" >/dev/null
DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$root" apt-get install -y -qq --no-install-recommends \
	-o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 \
	curl gcc git libc6-dev make npm python3-venv rsync sqlite3 >/dev/null
rm -rf "$root"/var/cache/apt "$root"/var/lib/apt/lists "$root"/usr/share/doc "$root"/usr/share/man
