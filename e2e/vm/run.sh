#!/bin/sh
# Boots a Debian guest with real systemd under software emulation, and runs guest.sh in it. `make test-vm` calls it, as root.
# usage: run.sh [DEB SIM_DEB]; with no packages it only builds the guest, which is kept in .tools/vm.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$here/../../.tools/vm
for program in debootstrap qemu-system-x86_64 mkfs.ext4; do
	command -v $program >/dev/null || { echo "$program is missing: apt install debootstrap qemu-system-x86 e2fsprogs" >&2; exit 1; }
done

if [ ! -e "$work/built" ]; then
	rm -rf "$work"
	mkdir -p "$work"
	timeout 1200 debootstrap --variant=minbase --include=systemd-sysv,udev,dbus,linux-image-cloud-amd64,gcc,libc6-dev \
		bookworm "$work/root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$work/debootstrap.log"
	rm -f "$work"/root/var/cache/apt/archives/*.deb
	touch "$work/built"
fi
[ $# -eq 2 ] || exit 0

root=$work/root
cp "$1" "$root/opt/fracgpu.deb"
cp "$2" "$root/opt/fracgpu-sim.deb"
cp "$here/guest.sh" "$root/opt/"
cat >"$root/etc/systemd/system/guest.service" <<'UNIT'
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/sh /opt/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
KillMode=process
UNIT
mkdir -p "$root/etc/systemd/system/multi-user.target.wants"
ln -sf ../guest.service "$root/etc/systemd/system/multi-user.target.wants/"
ln -sf /dev/null "$root/etc/systemd/system/serial-getty@ttyS0.service"
rm -f "$work/disk"
mkfs.ext4 -q -d "$root" "$work/disk" 2G

# The guest reboots once. qemu is started anew for that, since its own reset can hang under emulation.
for last_word in 'ok: the watchdog' 'ALL PASSED'; do
	timeout "${VM_TIMEOUT:-900}" qemu-system-x86_64 -accel tcg -smp 2 -m 1500 -display none -monitor none -nic none -no-reboot \
		-serial "file:$work/console.log" -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
		-kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* -append 'root=/dev/vda rw console=ttyS0 quiet systemd.show_status=0'
	cat "$work/console.log"
	grep -q "^$last_word" "$work/console.log"
done
