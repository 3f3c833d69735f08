# The driver's installer runs in a unit of its own, outside the sandbox.
install_packages
boot_cards --gpus L4-3Q --cloud aws --driver none
fracgpu-sim inject installer hang
systemctl restart fracgpud
installers() { systemctl list-units --no-legend --plain 'fracgpu-driver-install-*'; }
eventually 'installers | grep -e --silent'
systemctl stop fracgpud.socket fracgpud.service
eventually '[ -z "$(installers)" ]'
pass "the installer has a unit of its own, which ends with the service"

fracgpu-sim inject installer ok
systemctl start fracgpud
fracgpuctl driver install >/dev/null
as 4001 fracgpuctl run whole -- fracgpu-sim work --for 1ms >/dev/null
[ -z "$(installers)" ]
pass 'the driver is installed from that unit, and the vGPU is leased'
