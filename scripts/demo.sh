#!/bin/sh
# A tour of the real daemon on simulated hosts. `make demo` runs it.
set -eu

bold='' plain=''
if [ -t 1 ] && [ -z "${NO_COLOR:-}" ]; then
	bold=$(printf '\033[1m') plain=$(printf '\033[0m')
fi

say() { printf '\n%s# %s%s\n' "$bold" "$*" "$plain"; }

show() {
	printf '$ %s\n' "$*"
	"$@"
}

# refused STATUS CMD... shows a command that must exit with that status.
refused() {
	wanted=$1 status=0
	shift
	show "$@" 2>&1 || status=$?
	[ "$status" -eq "$wanted" ]
}

hardware() {
	echo '$ fracgpu-sim state   # GPU 0 only'
	fracgpu-sim state | tr -d ' \n' | sed 's/.*"index":0,[^}]*\("mig_enabled".*\),"processes":[^}]*},{"index":1,.*/\1/'
	echo
}

mig() {
	say 'The daemon has found eight A100s, with MIG off.'
	hardware
	say 'Leasing a slice turns MIG on and creates the GPU and compute instance.'
	show fracgpuctl lease 3g.40gb --name train
	hardware
	say 'A size or a fraction gets the smallest profile that holds it.'
	show fracgpuctl lease 8GiB --name notebook
	show fracgpuctl status
	say 'A refusal says why, and what would fit.'
	refused 3 fracgpuctl lease 4g.40gb --gpu 0
	say 'Take the slices back. They stay warm for the next request, and give way when their room is needed.'
	show fracgpuctl release --all
	show fracgpuctl lease whole --gpu 0
	hardware
	show fracgpuctl release --all
}

mps() {
	say 'An L4 has no MIG, so it is shared through MPS. A lease is held to its memory, however many processes it starts.'
	refused 1 fracgpuctl run 6GiB -- fracgpu-sim work --memory 8GiB
	show fracgpuctl run 6GiB -- sh -c 'for n in 1 2; do fracgpu-sim work --memory 4GiB --for 2s & sleep 0.2; done; wait'
	say 'Prometheus sees each tenant apart, beside the DCGM fields.'
	fracgpuctl run 4GiB --name serve -- sh -c 'fracgpu-sim work --memory 3GiB --for 1500ms >/dev/null & sleep 1
		curl -s "$FRACGPU_METRICS_LISTEN/metrics" | grep -E "^(fracgpu_lease_memory|DCGM_FI_DEV_GPU_TEMP)" || echo "(install curl to see them)"; wait'
}

vgpu() {
	say 'A bare g6f.large has an eighth of an L4, and no driver. The daemon installs a supported one.'
	show fracgpuctl driver status --wait
	show fracgpuctl lease 512MiB
	show fracgpuctl status
}

if [ $# -gt 0 ]; then
	"$1"
	exit
fi
fracgpu-sim host --gpus 8xA100-80GB --delays real --daemon -- "$0" mig
fracgpu-sim host --gpus 1xL4 --daemon -- "$0" mps
fracgpu-sim host --gpus 1xL4-3Q --cloud aws --driver none --daemon -- "$0" vgpu
say 'Try it yourself: bin/fracgpu-sim host --gpus 8xA100-80GB --daemon'
