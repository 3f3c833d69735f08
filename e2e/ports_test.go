package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/fracgpu/fracgpu/internal/testneed"
)

// The network namespace has few ports for the kernel to give out, so that one program can take them all before it listens on the port that it was told.
func TestAPortThatAProgramIsToldIsStillFreeAfterOthersHaveTakenTheirs(t *testing.T) {
	t.Parallel()
	testneed.Root(t)
	testneed.Program(t, "curl")
	testneed.Program(t, "python3")
	const setUp = `python3 -c 'import fcntl, socket, struct
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))'
		echo 40000 40015 >/proc/sys/net/ipv4/ip_local_port_range
		exec fracgpu-sim host --gpus 1xL4 "$@"`
	const listenLast = `import contextlib, socket, sys
others = []
with contextlib.suppress(OSError):
    while True:
        others.append(socket.create_server(("127.0.0.1", 0)))
socket.socket().bind(("127.0.0.1", int(sys.argv[1])))
print("it is free beside others" if others else "no other was taken")`
	for name, args := range map[string][]string{
		"the simulator's metrics": {"--", "sh", "-c", `python3 -c "$0" "${FRACGPU_METRICS_LISTEN#*:}"`, listenLast},
		"a service's command": {"--daemon", "--", "sh", "-c", `fracgpuctl serve 2GiB --name crowded --listen 8000 -- python3 -c "$0" {port} &
			until curl -s 127.0.0.1:8000 || ! kill -0 $!; do sleep 0.1; done`, listenLast},
	} {
		said, err := exec.Command("unshare", append([]string{"--net", "sh", "-ec", setUp, "sh"}, args...)...).CombinedOutput()
		if err != nil || !strings.Contains(string(said), "it is free beside others\n") {
			t.Errorf("%s: %v\n%s", name, err, said)
		}
	}
}
