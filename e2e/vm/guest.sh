#!/bin/sh
# Runs in the guest of run.sh, at each boot: the packaged service under real systemd, on simulated cards.
set -eu
trap 'echo FAILED; journalctl -b -u fracgpud -n 40 --no-pager; systemctl poweroff -ff' EXIT
export FRACGPU_ROOT=/run/sim FRACGPU_SOCKET=/run/fracgpu/fracgpu.sock SYSTEMD_PAGER=cat
pass() { echo "ok: $*"; }
eventually() {
	for _ in $(seq 120); do
		if eval "$1" >/dev/null 2>&1; then return; fi
		sleep 1
	done
	echo "never true: $1" && false
}
as() { uid=$1 && shift && setpriv --reuid "$uid" --regid "$uid" --clear-groups "$@"; }
main_pid() { systemctl show -p MainPID --value fracgpud; }

boot_cards() {
	mount -o remount,exec /run # for the simulated library
	systemd-run --quiet --unit cards fracgpu-sim host --root /run/sim --gpus A30,L4 -- sleep infinity
	eventually 'fracgpu-sim state'
	# The cards are simulated. systemd and the cgroups are the guest's own.
	rm -r /run/sim/sys/fs/cgroup
	ln -s /sys/fs/cgroup /run/sim/sys/fs/cgroup
	ln -s /run/systemd /run/sim/run/systemd
}

first_boot() {
	dpkg -i /opt/fracgpu.deb /opt/fracgpu-sim.deb >/dev/null
	systemctl is-active --quiet fracgpud
	getent group fracgpu >/dev/null
	eventually 'systemctl show -p StatusText fracgpud | grep "no NVIDIA driver"'
	pass 'the package starts the service, which says that there is no driver'
	[ -z "$(systemd-analyze verify --man=no fracgpud.service fracgpud.socket 2>&1)" ]
	pass "verify is clean; $(systemd-analyze security fracgpud | tail -1)"

	boot_cards
	cat >/etc/default/fracgpu <<-END
		FRACGPU_ROOT=/run/sim
		FRACGPU_SOCKET=$FRACGPU_SOCKET
		FRACGPU_STATE_DIR=/var/lib/fracgpu
		FRACGPU_CONFIG=/etc/fracgpu/config.yaml
		LD_LIBRARY_PATH=/run/sim/usr/lib
		PATH=/run/sim/usr/bin:/usr/sbin:/usr/bin
	END
	systemctl stop fracgpud.service 2>/dev/null
	as 4001 fracgpuctl lease 2g.12gb -o env >/opt/lease
	. /opt/lease
	pass 'a request starts the daemon through its socket'
	if as 4002 fracgpuctl release "$FRACGPU_LEASE" 2>/dev/null || as 4002 fracgpu-sim work --for 1ms 2>/dev/null; then false; fi
	as 4001 fracgpu-sim work --for 1ms >/dev/null
	journalctl --quiet FRACGPU_LEASE="$FRACGPU_LEASE" FRACGPU_EVENT=granted | grep -q 2g.12gb
	pass 'a second user can neither release nor use it, and the journal has its fields'

	# No driver stands behind these nodes, so one that may be opened answers "No such device or address".
	mknod -m 666 /dev/nvidia0 c 195 0
	mknod -m 666 /dev/nvidia1 c 195 1
	systemd-run --quiet --scope --slice user.slice setpriv --reuid 4002 --regid 4002 --clear-groups \
		fracgpuctl run 2GiB --gpu 1 -- sh -c 'cat /proc/self/cgroup /dev/nvidia0 /dev/nvidia1; exec fracgpu-sim work' >/opt/job.log 2>&1 &
	eventually 'grep holds /opt/job.log'
	grep -q '^0::/user.slice/fracgpu-lease-.*\.scope' /opt/job.log
	grep -q 'nvidia0: Operation not permitted' /opt/job.log
	grep -q 'nvidia1: No such device' /opt/job.log
	pass "a run's scope is refused another lease's device"

	running() { fracgpu-sim state | grep '"pid"'; }
	before=$(running)
	echo 'policy: {default_ttl: 2h}' >>/etc/fracgpu/config.yaml
	systemctl reload fracgpud
	eventually 'fracgpuctl lease 1g.6gb --dry-run -o json && journalctl -u fracgpud | grep config_loaded'
	mkdir -p /run/systemd/system/fracgpud.service.d
	printf '[Service]\nWatchdogSec=10\nTimeoutAbortSec=1\n' >/run/systemd/system/fracgpud.service.d/quick.conf
	old=$(main_pid)
	dpkg -i /opt/fracgpu.deb >/dev/null
	[ "$(main_pid)" != "$old" ]
	grep -q 'default_ttl: 2h' /etc/fracgpu/config.yaml
	[ "$(fracgpuctl leases | grep -c active)" = 2 ]
	[ "$(running)" = "$before" ]
	pass 'a reload and an upgrade keep the configuration, the leases, the job and its MPS server'

	old=$(main_pid)
	kill -STOP "$old"
	eventually "[ \$(main_pid) != $old ] && systemctl is-active fracgpud"
	journalctl -u fracgpud | grep -q 'Watchdog timeout'
	[ "$(running)" = "$before" ]
	pass 'the watchdog restarts a stuck daemon, and the job runs on'
	trap - EXIT
	sync
	systemctl reboot -f
}

second_boot() {
	. /opt/lease
	boot_cards
	systemctl is-active --quiet fracgpud
	systemctl restart fracgpud # the simulated driver came later than a real one does
	eventually "fracgpuctl env $FRACGPU_LEASE"
	[ "$(fracgpuctl leases | grep -c active)" = 1 ]
	fracgpu-sim state | grep -q 2g.12gb
	pass 'after a reboot the lease has its instance again, and the run has ended'

	fracgpuctl lease 2GiB --gpu 1 >/dev/null
	dpkg -r --force-depends fracgpu >/dev/null 2>&1
	if fracgpu-sim state | grep -E '"mig_enabled": true|exclusive|"pid"|"profile"' || systemctl is-active --quiet fracgpud; then false; fi
	[ -z "$(find /run/sim/dev/nvidia-caps -type f ! -perm 444)" ]
	pass 'removal puts the cards and their permissions back'
	echo 'ALL PASSED'
	trap - EXIT
	systemctl poweroff -ff
}

if [ -e /opt/lease ]; then second_boot; else first_boot; fi
