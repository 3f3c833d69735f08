# The tutorial, as written, from the package. Its first step is typed here, since the cards must be simulated before the second.
export HOME=/root # as in a login shell; this script runs as a service
mkdir /opt/dist
cp /opt/fracgpu.deb /opt/dist/fracgpu_1_amd64.deb
cd /opt
install=$(grep '^sudo apt install' docs/tutorial.md)
sh -c "${install#sudo }" >/dev/null 2>&1 </dev/null
systemctl is-active --quiet fracgpud
dpkg -i /opt/fracgpu-sim.deb >/dev/null
pass "the tutorial's install gives a running service"

boot_cards --gpus A100-80GB,L4
systemctl restart fracgpud
eventually 'fracgpuctl status | grep "^2 GPUs"'
# doctor looks for NVIDIA's programs, which the simulator keeps under its root.
PATH=/run/sim/usr/bin:$PATH fracgpuctl doctor >/dev/null
FRACGPU_METRICS_LISTEN=localhost:9400 ./check-transcript.sh docs/tutorial.md
pass 'each command of the tutorial prints what the page shows'
