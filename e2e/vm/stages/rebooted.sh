# The boot after that of service.sh.
. /opt/lease
boot_cards --gpus A30,L4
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
