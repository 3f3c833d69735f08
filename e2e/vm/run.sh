#!/bin/sh
# Boots a Debian guest with real systemd under software emulation, once for each stage in stages/. `make test-vm` calls it, as root.
# usage: run.sh [DEB SIM_DEB]; with no packages it only builds the guest, which is kept in .tools/vm. STAGES picks some of them.
# VM_FILES is a folder to put under /opt/files. VM_FORWARD=ADDRESS:PORT=HOST_PORT lets the guest reach one port on the host's loopback, and nothing else.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$here/../../.tools/vm
for program in debootstrap qemu-system-x86_64 mkfs.ext4; do
	command -v $program >/dev/null || { echo "$program is missing: apt install debootstrap qemu-system-x86 e2fsprogs" >&2; exit 1; }
done

suite=trixie
packages=systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,login,linux-image-cloud-amd64,gcc,libc6-dev
packages=$packages,podman,crun,uidmap,docker.io,docker-cli,busybox-static,curl,jq,containernetworking-plugins,iproute2,iptables
packages=$packages,slurmctld,slurmd,slurm-client,libslurm-dev,munge
if [ "$(cat "$work/built" 2>/dev/null)" != "$suite $packages" ]; then
	rm -rf "$work"
	mkdir -p "$work"
	timeout 1200 debootstrap --variant=minbase --include=$packages $suite "$work/root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$work/debootstrap.log"
	rm -f "$work"/root/var/cache/apt/archives/*.deb
	echo "$suite $packages" >"$work/built"
fi
[ $# -eq 2 ] || exit 0

root=$work/root
cp "$1" "$root/opt/fracgpu.deb"
cp "$2" "$root/opt/fracgpu-sim.deb"
cp -r "$here/guest.sh" "$here/check-transcript.sh" "$here/stages" "$here/../../docs" "$here/../testdata/launcher.c" "$here/../testdata/limiter/client.c" "$root/opt/"
rm -rf "$root/opt/files"
[ -z "${VM_FILES:-}" ] || cp -r "$VM_FILES" "$root/opt/files"
network=none
[ -z "${VM_FORWARD:-}" ] || network="user,model=virtio-net-pci,restrict=on,guestfwd=tcp:${VM_FORWARD%=*}-cmd:busybox nc 127.0.0.1 ${VM_FORWARD#*=}"
cat >"$root/etc/systemd/system/guest.service" <<'UNIT'
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/sh /opt/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
KillMode=process
UNIT
wanted=$root/etc/systemd/system/multi-user.target.wants
mkdir -p "$wanted"
ln -sf ../guest.service "$wanted/"
rm -f "$wanted/docker.service" "$wanted/containerd.service" "$wanted"/slurm* "$wanted/munge.service" "$root"/etc/systemd/system/*.wants/podman* # slow to start, and only one stage needs them
ln -sf /dev/null "$root/etc/systemd/system/serial-getty@ttyS0.service"

for stage in ${STAGES:-service rebooted tutorial jobs sweep swept serve served sandbox containers limiter lab slurm vgpu cgroup-v1}; do
	case $stage in
	rebooted | swept | served) ;; # these go on from the stage before them
	*)
		rm -f "$work/disk"
		mkfs.ext4 -q -d "$root" "$work/disk" 5G
		;;
	esac
	options="root=/dev/vda rw console=ttyS0 quiet systemd.show_status=0 stage=$stage"
	if [ "$stage" = cgroup-v1 ]; then
		options="$options systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"
	fi
	# Under emulation with two CPUs the kernel sometimes fails before init: it panics as it patches itself, or waits for a CPU whose timer is dead.
	# Only such a boot is repeated. Process 1 is named swapper until it becomes init.
	failed_boot='^\[ *[0-9]\.[0-9]*\] Kernel panic|task swapper/0:1 blocked'
	for _ in 1 2 3; do
		: >"$work/console.log"
		# The random number device is there to be reset. The image's C library needs x86-64-v2.
		timeout "${VM_TIMEOUT:-900}" qemu-system-x86_64 -machine q35 -cpu Nehalem -accel tcg -smp 2 -m 3000 -display none -monitor none -nic "$network" -no-reboot \
			-device pcie-root-port,id=spare -device virtio-rng-pci,bus=spare \
			-serial "file:$work/console.log" -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
			-kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* -append "$options panic=-1" &
		guest=$!
		while kill -0 $guest 2>/dev/null; do
			if grep -Eq "$failed_boot" "$work/console.log"; then kill $guest 2>/dev/null || true; fi
			sleep 1
		done
		status=0
		wait $guest || status=$?
		grep -Eq "$failed_boot" "$work/console.log" || break
	done
	cat "$work/console.log"
	[ $status -eq 0 ] || { echo "the guest ended with status $status" >&2; exit $status; }
	grep -q '^STAGE PASSED' "$work/console.log"
done
