#!/bin/sh
# vm-image.sh SUITE ARCH [rig] DIR builds in DIR a stock Debian machine for QEMU: its disk, kernel and initrd, and its busybox
# for making container images. "rig" adds the packages that the end-to-end tests use. Run it in a mount namespace of its own,
# with KEYRING naming Debian's keys: a host's own copy can be too old.
set -eu
suite=${1:?} arch=${2:?} kind=${3:?}
shift $(($# - 1))
out=$1
root=$out/root
export LC_ALL=C

packages=systemd-sysv,udev,kmod,dbus,libpam-systemd,apparmor,openssh-server,procps,ca-certificates,busybox-static
packages=$packages,containerd,fuse3,sqlite3
if [ "$kind" = rig ]; then
	packages=$packages,curl,git,iptables,iproute2,rclone,time,gcc,libc6-dev,make,python3,openssl,s3fs,zstd
	packages=$packages,postgresql,containernetworking-plugins
fi
variant=minbase
if [ "$arch" != "$(dpkg --print-architecture)" ]; then
	variant=extract # this machine cannot run the packages' scripts, so the guest runs them in its first boot
	packages="$packages,mawk,?essential"
elif [ "$suite" = trixie ] && [ "$kind" != rig ]; then
	packages=$packages,docker.io,docker-cli
fi

# The kernel is unpacked and not installed, because QEMU loads it from outside the disk.
# shellcheck disable=SC2016
mmdebstrap --quiet --mode=root --variant=$variant --architectures="$arch" --include="$packages" --keyring="${KEYRING:?}" \
	--skip=essential/unlink,cleanup/apt/cache --dpkgopt=force-unsafe-io \
	--extract-hook='cd "$1/.." && export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" &&
		apt-get -qq -o APT::Sandbox::User=root download $(apt-cache depends linux-image-'"$arch"' | sed -n "s/.*Depends: //p")' \
	"$suite" "$root"
cd "$out"
dpkg-deb --extract linux-image-*.deb linux
mv linux/boot/vmlinuz-* kernel
mv "$(find linux -path '*/lib/modules' -prune)" "$root/usr/lib/modules"
release=$(ls "$root/usr/lib/modules")
depmod --basedir "$root" "$release"
cp "$root/bin/busybox" busybox

mkdir -p initial/dev initial/root initial/modules
cp busybox initial
modprobe --dirname "$root" --set-version "$release" --config /dev/null --show-depends --all virtio_pci virtio_blk ext4 |
	awk '$1 == "insmod" && !seen[$2]++ { printf "%s initial/modules/%02d.ko\n", $2, NR }' |
	while read -r module name; do xz --decompress --force --stdout "$module" >"$name"; done
cat >initial/init <<'END'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod "$module"; done
until /busybox mount -t ext4 /dev/vda /root; do /busybox sleep 1; done
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root "${start:-/sbin/init}"
END
chmod +x initial/init
(cd initial && find . | cpio --quiet --create --format=newc) >initrd

# The guest has no network device. Its one way in is SSH over a serial port, which gives a login session as a user has.
cat >"$root/etc/systemd/system/rig-ssh.service" <<'END'
[Unit]
After=systemd-user-sessions.service systemd-logind.service

[Service]
ExecStartPre=sh -c 'until [ -e /dev/virtio-ports/ssh ]; do sleep 0.2; done'
ExecStart=sh -c 'exec /usr/sbin/sshd -i -o PermitRootLogin=yes -o PermitEmptyPasswords=yes -o MaxSessions=100 \
	-o LoginGraceTime=0 <>/dev/virtio-ports/ssh >&0'
TimeoutStartSec=infinity
RuntimeDirectory=sshd
END
cat >"$root/configure" <<'END'
passwd --quiet --delete root
echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
: >/etc/resolv.conf
systemctl --quiet add-wants multi-user.target rig-ssh.service
systemctl --quiet mask ssh.service apt-daily.timer apt-daily-upgrade.timer postgresql.service postgresql@.service
# Docker is slow to start under emulation. Its socket starts it for a test that calls it.
rm -f /etc/systemd/system/multi-user.target.wants/docker.service
rm -f /etc/dpkg/dpkg.cfg.d/99mmdebstrap /var/cache/apt/*.bin /var/cache/apt/archives/*.deb /configure /first-boot
END
if [ $variant = extract ]; then
	# The packages' files are in place already, and unpacking them again under emulation would take minutes. So the guest
	# installs copies that have only the scripts.
	for package in "$root"/var/cache/apt/archives/*.deb; do
		mkdir scripts
		dpkg-deb --control "$package" scripts/DEBIAN
		rm -f scripts/DEBIAN/conffiles scripts/DEBIAN/md5sums
		dpkg-deb -Znone --build scripts "$package" >/dev/null
		rm -r scripts
	done
	cat >"$root/first-boot" <<-'END'
		#!/bin/sh -e
		export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
		mount -t proc proc /proc
		ln -s mawk /usr/bin/awk
		cd /var/cache/apt/archives
		dpkg --install --force-depends base-passwd_*.deb base-files_*.deb dpkg_*.deb libc6_*.deb
		rm /usr/bin/awk
		dpkg --install --force-depends mawk_*.deb
		dpkg --unpack --force-depends --skip-same-version ./*.deb
		dpkg --configure --pending
		sh -e /configure
		sync
		echo the first boot is complete
		busybox poweroff -f
	END
	chmod +x "$root/first-boot"
else
	mount -t proc proc "$root/proc"
	chroot "$root" sh -e /configure
	umount "$root/proc"
fi
mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" disk 32G >/dev/null
rm -rf --one-file-system "$root" linux linux-image-*.deb initial

if [ $variant = extract ]; then
	case $arch in
	amd64) emulator="qemu-system-x86_64 -machine q35" console=ttyS0 ;;
	arm64) emulator="qemu-system-aarch64 -machine virt -cpu cortex-a72" console=ttyAMA0 ;;
	esac
	$emulator -accel tcg -m 2048 -nodefaults -nic none -display none -no-reboot -serial file:first-boot.log -device virtio-rng-pci \
		-kernel kernel -initrd initrd -append "console=$console quiet panic=-1 start=/first-boot" \
		-drive if=virtio,format=raw,cache=unsafe,file=disk
	grep -q 'the first boot is complete' first-boot.log || { tail first-boot.log >&2 && exit 1; }
fi
