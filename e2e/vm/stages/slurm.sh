# Debian's Slurm with its cgroup plugins, a private /dev/shm, hooks and a GPU of the site's own, and a second node that has no GPU.
trap 'echo FAILED; tail -n 25 /var/log/slurm/gpu.log /home/alice/*.out; journalctl -b -u fracgpud -n 15 --no-pager; systemctl poweroff -ff' EXIT
install_packages
boot_cards --gpus A100-80GB,2xL4 --driver 620
echo 'gpus: [{match: [2], mode: "off"}]' >/etc/fracgpu/config.yaml
mknod -m 666 /dev/nvidia2 c 195 2 && ln -sf /dev/nvidia2 /run/sim/dev/
mknod -m 666 /dev/site-device c 1 8 # /dev/random stands for another resource that Slurm guards
systemctl restart fracgpud
useradd --create-home --uid 4001 alice
cc -pthread -o /usr/bin/client /opt/client.c
ip address add 192.0.2.1/32 dev lo # slurmd resolves no name without a second address
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts

# As the manual says. Slurm's commands are in a folder of the site's choosing.
cc -Wall -Werror -shared -fPIC -o /usr/local/lib/fracgpu-spank.so /usr/share/fracgpu/slurm/spank.c
mkdir -p /opt/slurm/bin /opt/slurm/sbin /opt/root/bin /var/spool/private /var/spool/slurmctld
mv /usr/bin/squeue /usr/bin/scontrol /opt/slurm/bin/
stepd=$(readlink -f /usr/sbin/slurmstepd)
mv "$stepd" /opt/slurm/sbin/slurmstepd && ln -s /opt/slurm/sbin/slurmstepd "$stepd"
PATH=$PATH:/opt/slurm/bin
# This stands in for pyxis: it notes the devices for a container when the step starts, and takes each task into files that are not the host's.
cp /usr/bin/busybox /opt/root/bin/sh
cc -shared -fPIC -o /usr/local/lib/image.so -x c - <<'C'
#define _GNU_SOURCE
#include <sched.h>
#include <slurm/spank.h>
#include <unistd.h>
SPANK_PLUGIN(image, 1)
int slurm_spank_user_init(spank_t spank, int argc, char **argv) {
    char devices[512] = "";
    spank_getenv(spank, "NVIDIA_VISIBLE_DEVICES", devices, sizeof devices);
    return spank_setenv(spank, "IMAGE_DEVICES", devices, 1);
}
int slurm_spank_task_init(spank_t spank, int argc, char **argv) {
    char root[64];
    return spank_getenv(spank, "IMAGE", root, sizeof root) == ESPANK_SUCCESS && (unshare(CLONE_NEWUSER) || chroot(root) || chdir("/")) ? -1 : 0;
}
C
cd /etc/slurm
cat >plugstack.conf <<'CONF'
optional /usr/local/lib/fracgpu-spank.so wait=5s FRACGPU_ROOT=/run/sim FRACGPU_SOCKET=/run/fracgpu/fracgpu.sock
required /usr/local/lib/image.so
CONF
printf '#!/bin/sh\ntouch /run/site-prolog\n' >prolog && chmod 755 prolog
printf 'ConstrainDevices=yes\nConstrainCores=no\n' >cgroup.conf
printf 'AutoBasePath=true\nBasePath=/var/spool/private/%%n\n' >job_container.conf
{ grep ^Name /usr/share/fracgpu/slurm/gres.conf; printf 'Name=gpu File=/dev/nvidia2\nName=site File=/dev/site-device\n'; } | sed 's/^/NodeName=gpu /' >gres.conf
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname)(127.0.0.1)
SlurmUser=root
AuthInfo=cred_expire=20
MessageTimeout=60
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=/var/log/slurm/controller.log
SlurmdLogFile=/var/log/slurm/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
JobContainerType=job_container/tmpfs
PrologFlags=Contain
Prolog=/etc/slurm/prolog
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu,site,slice,vram
NodeName=gpu NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:1,site:1,slice:1g.10gb:7,slice:2g.20gb:3,slice:3g.40gb:2,slice:4g.40gb:1,slice:whole:2,vram:22G
NodeName=plain NodeAddr=127.0.0.1 Port=6819 CPUs=4 Weight=9
PartitionName=all Nodes=gpu,plain Default=YES
CONF
systemctl start munge
systemd-run --quiet --unit controller slurmctld -D
systemd-run --quiet --unit gpu -p Delegate=yes slurmd -D -N gpu
# This node has neither our plugin nor our program.
systemd-run --quiet --unit plain -p Delegate=yes -p InaccessiblePaths='/usr/local/lib/fracgpu-spank.so /usr/bin/fracgpuctl' slurmd -D -N plain
eventually '[ "$(sinfo --noheader --format=%D%T)" = 2idle ]'

cd /home/alice
as_alice() { as 4001 env HOME=/home/alice LD_LIBRARY_PATH=/run/sim/usr/lib "$@"; }
# job FLAGS... SCRIPT runs a batch job to its end, and prints its output.
job() {
	id=$(as_alice sbatch --parsable --output job.out "$@")
	eventually "scontrol show job $id | grep -E 'JobState=(COMPLETED|FAILED)'"
	# On a busy machine, Slurm adds a line when its own clean-up of the step's cgroup is slow.
	tee /dev/stderr <job.out | sed '/^slurmstepd.*Timeout waiting for .*cgroup.events/d' | xargs -d '\n'
}
opens='for node in /dev/nvidia0 /dev/nvidia1 /dev/nvidia2 /dev/site-device; do (: <$node) 2>&1 | grep -q "not permitted" || echo $node; done'
leases() { fracgpuctl leases -o json | jq -c '[.leases[]? | .share] | sort'; }

[ "$(job --gres=slice:3g.40gb:1 --wrap "$opens; fracgpu-sim work --memory 30GiB --for 1ms | cut -d' ' -f3,4")" = '/dev/nvidia0 holds 30720' ]
[ "$(job -w gpu --wrap "$opens; echo \"[\$CUDA_VISIBLE_DEVICES]\"")" = '[]' ]
[ -e /run/site-prolog ]
pass "a job opens only its own card, one with no share opens none, and the site's prolog and device rules hold"
[ "$(job --gres=gpu:1 --wrap 'echo $CUDA_VISIBLE_DEVICES ${FRACGPU_SLURM_GPUS-untouched}; '"$opens" | cut -d' ' -f1-3)" = '0 untouched /dev/nvidia0' ]
[ "$(job -w plain --wrap 'echo ran')" = ran ]
pass "the site's own GPU job, and a job on the node that has nothing of ours, are left as they are"

[ "$(job --gres=vram:6GiB --wrap 'printf "open\ndouble\n" | srun client; fracgpuctl leases -o json | jq -r ".leases[0].devices[0].isolation"
	printf "open\ninfo\n" | env -u LD_PRELOAD client')" = '0 5888 timeslice 0 5888 6144' ]
pass "a job with a /dev/shm of its own gets 6GiB as a time-slice, under the limiter and the driver's limit"

show='echo $CUDA_VISIBLE_DEVICES; sleep 8'
[ "$(job -n2 --gres=slice:1g.10gb:2 --wrap "for i in 1 2; do srun -n1 --exact --gres=slice:1g.10gb:1 sh -c '$show' & done; wait" | xargs -n1 | sort -u | grep -c '^MIG-[^,]*$')" = 2 ]
[ "$(job -n3 --tres-per-task=gres/slice:1g.10gb=1 --wrap 'echo $CUDA_VISIBLE_DEVICES' | grep -o MIG- | wc -l)" = 3 ]
[ "$(job -n3 --gres=slice:1g.10gb:3 --tres-per-task=gres/slice:1g.10gb=1 --wrap "srun printenv CUDA_VISIBLE_DEVICES" | xargs -n1 | sort -u | grep -c '^MIG-[^,]*$')" = 3 ]
job --gres=slice:1 --wrap 'echo ran' | grep 'name the profile' | grep -qv ran
pass 'parallel steps and tasks each get the devices that they asked for, and an unclear request is refused'

as_alice env IMAGE=/opt/root srun --gres=slice:1g.10gb:1 /bin/sh -c '[ ! -e /usr ] && echo $IMAGE_DEVICES $CUDA_VISIBLE_DEVICES' | tee /dev/stderr | grep -q '^\(MIG-[^ ]*\) \1$'
pass "a task whose files are not the host's gets its share"

eventually '[ "$(leases)" = "[]" ]'
id=$(as_alice sbatch --parsable --output job.out --gres=slice:2g.20gb:1 --wrap \
	'srun fracgpuctl run 1g.10gb -- sh -c "trap \"touch terminated; exit\" TERM; fracgpu-sim work & wait"')
eventually 'grep holds job.out'
[ "$(leases)" = '["1g.10gb","2g.20gb"]' ]
scancel "$id"
eventually '[ "$(leases)" = "[]" ]'
[ -e terminated ]
[ "$(fracgpu-sim state | jq '[.gpus[].processes[]] | length')" = 0 ]
pass 'scancel ends a job that is inside `fracgpuctl run`, with SIGTERM first, and frees its shares'

id=$(as_alice sbatch --parsable --output job.out --gres=slice:1g.10gb:1 --wrap 'echo started; sleep 600')
eventually 'grep started job.out'
systemctl stop fracgpud.socket fracgpud
chmod 0 /opt/slurm/bin/squeue
job -w gpu --wrap 'echo ran' | grep -q 'runs with no GPU.* ran$'
chmod 755 /opt/slurm/bin/squeue
scancel "$id"
eventually '[ -z "$(squeue --noheader)" ]'
systemctl start fracgpud
eventually '[ "$(leases)" = "[]" ]'
[ "$(sinfo --noheader --format=%D%T)" = 2idle ]
pass 'a job with no share runs with no daemon and no squeue, a share goes back once the daemon is there, and no node is drained'
