# A real kubelet and containerd run the chart's pod, and pods through the device plugin and then through DRA.
# The control plane is on the host, where TestGuestKubelet has started it and rendered the chart.
files=/opt/files/kube
export KUBECONFIG=$files/kubeconfig PATH=$files:$PATH HOME=/root
trap 'echo FAILED; journalctl -b -u kubelet -u fracgpud -n 40 --no-pager; tail -n 20 /var/log/pods/*/*/*.log; systemctl poweroff -ff' EXIT
install_packages
boot_cards --gpus A100-80GB,L4 --driver 615
systemctl restart fracgpud

link=$(ls /sys/class/net | grep -v lo)
ip link set "$link" up
ip address add 10.0.2.15/24 dev "$link"
ip route add default via 10.0.2.2
mkdir -p /etc/cni/net.d /etc/containerd /var/lib/kubelet
cat >/etc/cni/net.d/pods.conflist <<'CNI'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.9.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
CNI
cat >/etc/containerd/config.toml <<'CONTAINERD'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  enable_cdi = true
  sandbox_image = "localhost/job:test"
  cni.bin_dir = "/usr/lib/cni"
  containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
CONTAINERD
systemctl start containerd

# The adapter's image is built from its Containerfile. There is no registry for the first stage, so a folder with its product stands in.
podman='podman --cgroup-manager cgroupfs --events-backend none'
$podman build --quiet --build-context "build=$files/build" -f $files/Containerfile -t localhost/fracgpu-kube:test $files/build >/dev/null
# The jobs' image holds the simulator's stand-in for a CUDA program. It also serves as each pod's sandbox.
image=/opt/image
mkdir -p $image/bin $image/etc $image/run/sim
ln -s /dev $image/run/sim/dev
cp /usr/bin/busybox /usr/bin/fracgpu-sim $image/bin/
ln -s busybox $image/bin/sh
touch $image/etc/ld.so.cache
tar -C $image -cf /opt/image.tar .
$podman import --quiet --change 'ENTRYPOINT ["/bin/busybox", "sleep", "1d"]' /opt/image.tar localhost/job:test >/dev/null
for name in fracgpu-kube job; do $podman save --quiet "localhost/$name:test" | ctr -n k8s.io images import - >/dev/null; done

cat >/etc/kubelet.yaml <<'KUBELET'
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: systemd, resolvConf: "", runtimeRequestTimeout: 5m,
  authentication: {webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}, enableServer: false, evictionHard: {memory.available: 1Mi}}
KUBELET
systemd-run --quiet --unit kubelet -p Restart=always $files/kubelet --config /etc/kubelet.yaml --kubeconfig $KUBECONFIG --hostname-override gpu-node
eventually 'kubectl get node gpu-node'
kubectl -n kube-system create -f $files/plugin.yaml >/dev/null

# pod NAME LIMITS MEMORY [CLAIM] prints a pod that takes that memory, and holds it until /run/sim/sim/NAME.done exists.
pod() {
	cat <<POD
---
{apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1, automountServiceAccountToken: false,
  resourceClaims: [${4:+"{name: gpu, resourceClaimTemplateName: $4}"}],
  volumes: [{name: sim, hostPath: {path: /run/sim/sim}}],
  containers: [{name: main, image: "localhost/job:test", env: [{name: FRACGPU_ROOT, value: /run/sim}], volumeMounts: [{name: sim, mountPath: /run/sim/sim}],
    command: [sh, -c, "fracgpu-sim work --memory $3 & until [ -e /run/sim/sim/$1.done ]; do busybox sleep 2; kill -0 \$! || exit 1; done"],
    resources: {limits: {$2}, claims: [${4:+"{name: gpu}"}]}}]}}
POD
}
running() { fracgpuctl leases -o json | jq -c '[.leases[]? | select(.processes[0] and .container.name == "main") | .share] | sort'; }
await_running() { for _ in 1 2; do eventually "[ \"\$(running)\" = '$1' ]" && return; done; }
finish() { for name; do touch "/run/sim/sim/$name.done"; done; }
await_phase() { kubectl wait --timeout 5m --for "jsonpath={.status.phase}=$1" "pod/$2" >/dev/null; }
lease_ids() { fracgpuctl leases -o json | jq -c '[.leases[]?.id] | sort'; }

pod old 'nvidia.com/mig-3g.40gb: 1' 30GiB | kubectl create -f - >/dev/null
await_running '["3g.40gb"]'
pass "the chart's pod runs from the built image, and a pod runs on a slice through the device plugin"

kubectl -n kube-system apply -f $files/dra.yaml >/dev/null 2>&1
eventually 'kubectl get resourceslices | grep gpu.fracgpu.io'
[ "$(running)" = '["3g.40gb"]' ]
finish old
eventually '[ "$(lease_ids)" = "[]" ]'
pass "the chart changes to DRA under that pod, and the plugin's slices go back when it ends"

small='a b c d e f g'
for name in $small; do pod "$name" 'nvidia.com/mig-1g.10gb: 1' 8GiB; done | kubectl create -f - >/dev/null
seven='["1g.10gb","1g.10gb","1g.10gb","1g.10gb","1g.10gb","1g.10gb","1g.10gb"]'
await_running "$seven"
pass 'seven 1g.10gb pods run through DRA'

before=$(lease_ids)
kill -9 "$(main_pid)" "$(systemctl show -p MainPID --value kubelet)"
for task in $(ctr -n k8s.io containers ls -q 'labels."io.kubernetes.container.name"==adapter'); do ctr -n k8s.io tasks kill -s KILL "$task" 2>/dev/null || true; done
eventually 'kubectl -n kube-system get pods --no-headers | grep -E "1/1 +Running +[1-9]"'
await_running "$seven"
[ "$(lease_ids)" = "$before" ]
pass 'they keep their slices when the daemon, the kubelet and the driver are killed'

# shellcheck disable=SC2086 # a list of words
finish $small
for name in $small; do await_phase Succeeded "$name"; done
{ pod three 'nvidia.com/mig-3g.40gb: 1' 30GiB && pod four 'nvidia.com/mig-4g.40gb: 1' 30GiB; } | kubectl create -f - >/dev/null
await_running '["3g.40gb","4g.40gb"]'
pass 'a 3g.40gb and a 4g.40gb pod follow them on the same card'

kubectl create -f - >/dev/null <<'CLAIM'
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: small},
  spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: share.fracgpu.io, capacity: {requests: {memory: 4Gi}}}}]}}}}
CLAIM
{ pod modest '' 3GiB small && pod greedy '' 5GiB small; } | kubectl create -f - >/dev/null
await_phase Failed greedy
grep -q 'out of memory' /var/log/pods/default_greedy_*/main/0.log
await_running '["3g.40gb","4GiB","4g.40gb"]'
pass 'beside them, a claim for 4Gi gets a soft share of the other card, and a pod that takes more is refused'

finish three four
kubectl delete pod modest --force >/dev/null 2>&1
eventually '[ "$(lease_ids)" = "[]" ]'
pass 'no lease is left when pods end, fail, or are deleted by force'
