package e2e

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fracgpu/fracgpu/internal/proc"
	"github.com/fracgpu/fracgpu/internal/testneed"
)

// lab is simulated hosts behind one real sshd on loopback, and a laptop with no daemon. A key says which host a login is on.
type lab struct {
	t     *testing.T
	hosts map[string]*testHost
	env   []string // the laptop's
}

func writeFile(t testing.TB, path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
}

// startLab names the hosts gpu1 and up. Its list also has "dead", which refuses connections.
func startLab(t *testing.T, cards ...string) *lab {
	testneed.Root(t)
	sshd, ssh, dir := testneed.Program(t, "sshd"), testneed.Program(t, "ssh"), t.TempDir()
	port, closedPort := reservePort(t), reservePort(t)
	l, keys, names := &lab{t: t, hosts: map[string]*testHost{}}, "", "dead"
	config := fmt.Sprintf("Host dead\nPort %d\nHost *\nHostName 127.0.0.1\nPort %d\nIdentityFile %s/%%n\nIdentitiesOnly yes\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n", closedPort.Number, port.Number, dir)
	for i, gpus := range cards {
		name, h := fmt.Sprint("gpu", i+1), startHost(t, "--gpus", gpus, "--config", "testdata/brisk.yaml")
		l.hosts[name], names = h, names+","+name
		h.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, name))
		for _, variable := range []string{"PATH", "LD_LIBRARY_PATH", "FRACGPU_ROOT", "FRACGPU_SOCKET", "XDG_STATE_HOME"} {
			keys += fmt.Sprintf(`environment="%s=%s",`, variable, h.getenv(variable))
		}
		keys += `environment="HOME=` + dir + `" ` + h.run("cat", filepath.Join(dir, name+".pub"))
	}
	writeFile(t, dir+"/keys", keys)
	writeFile(t, dir+"/config", config)
	writeFile(t, dir+"/ssh", fmt.Sprintf("#!/bin/sh\nexec %s -F %s/config \"$@\"\n", ssh, dir))
	first := l.hosts["gpu1"]
	first.run("mkdir", "-p", "/run/sshd")
	first.background(sshd, "-D", "-f", "/dev/null", "-h", dir+"/gpu1", "-o", "ListenAddress="+port.Address(), "-o", "AuthorizedKeysFile="+dir+"/keys",
		"-o", "PermitUserEnvironment=yes", "-o", "StrictModes=no", "-o", "PidFile=none", "-o", "UsePAM=no", "-o", "MaxStartups=100")
	l.env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"), "FRACGPU_HOSTS="+names, "FRACGPU_SOCKET=/nowhere")
	eventually(t, func() error {
		if said, err := l.command("fracgpuctl --host gpu1 status").CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, said)
		}
		return nil
	})
	return l
}

func (l *lab) command(line string, args ...string) *exec.Cmd {
	command := exec.Command("sh", append([]string{"-c", line, "laptop"}, args...)...)
	command.Env = l.env
	return command
}

func (l *lab) expect(status int, pattern, line string, args ...string) {
	l.t.Helper()
	command := l.command(line, args...)
	said, _ := command.CombinedOutput()
	if got := proc.ExitStatus(command.ProcessState.Sys().(syscall.WaitStatus)); got != status || !regexp.MustCompile(pattern).Match(said) {
		l.t.Errorf("%s exits with %d, not %d, or has no %s:\n%s", line, got, status, pattern, said)
	}
}

func TestAShareIsFoundOnTheHostThatHasRoom(t *testing.T) {
	t.Parallel()
	l := startLab(t, "1xA100-80GB", "1xA100-80GB", "1xL4")
	l.hosts["gpu1"].run("fracgpuctl", "lease", "whole", "--ttl", "3h")
	l.expect(0, `(?m)^dead .*NO ANSWER: .*Connection refused`, "fracgpuctl hosts")
	l.expect(0, `(?s)gpu1 [^\n]* in [23]h.*fits now on gpu2\n$`, "fracgpuctl hosts 3g.40gb")
	l.expect(0, `(?s)"dead",\s+"fits": false,\s+"error": "ssh.*"gpu2",\s+"fits": true,\s+"error": "".*can never fit`, "fracgpuctl hosts 3g.40gb -o json")
	l.expect(0, "^fracgpuctl: on gpu2\n"+l.hosts["gpu2"].getenv("FRACGPU_ROOT")+"\n$", `fracgpuctl --host any run 3g.40gb printenv FRACGPU_ROOT`)

	l.expect(0, "on gpu2", "fracgpuctl lease 7g.80gb --ttl 5h --host=any")
	l.expect(3, `(?s)no host has room.*gpu2: in [45]h`, "fracgpuctl --host any lease 3g.40gb")
	l.expect(125, "no host has room", "fracgpuctl --host any run 3g.40gb -- true")
	l.expect(0, "on gpu1, where it should start in [23]h", "fracgpuctl --host any submit 3g.40gb -- true")
	l.expect(4, "no host can give 9", "fracgpuctl --host any lease 9")
	l.expect(2, "is for lease, run", "fracgpuctl --host any status")
	l.expect(5, "cannot reach dead", "fracgpuctl --host dead status")
	l.expect(5, "no host has answered", "FRACGPU_HOSTS=dead fracgpuctl hosts")
	l.expect(2, "not a host's name", "fracgpuctl --host=-oProxyCommand=true status")

	l.expect(5, "would lack a host", "fracgpuctl usage --hosts")
	l.expect(0, `(?m)^root,,,3,`, "FRACGPU_HOSTS=gpu1,gpu2,gpu3 fracgpuctl usage --hosts --by user -o csv")

	// A host that takes the connection and then says nothing holds up neither the others' lines nor the choice.
	writeFile(t, l.hosts["gpu3"].getenv("FRACGPU_ROOT")+"/usr/bin/fracgpuctl", "#!/bin/sh\nexec cat "+l.hosts["gpu3"].getenv("FRACGPU_ROOT")+"/never\n")
	l.hosts["gpu3"].run("mkfifo", l.hosts["gpu3"].getenv("FRACGPU_ROOT")+"/never")
	defer func() {
		if fifo, err := os.OpenFile(l.hosts["gpu3"].getenv("FRACGPU_ROOT")+"/never", os.O_RDWR, 0); err == nil {
			fifo.Close()
		}
	}()
	l.expect(0, `gpu3 .*no answer within 5s\n$`, "fracgpuctl hosts --timeout 5s")
}

func TestACommandOnAnotherHostIsAsItWouldBeHere(t *testing.T) {
	t.Parallel()
	l := startLab(t, "1xL4")
	folder := filepath.Join(t.TempDir(), "it's $here")
	l.hosts["gpu1"].run("mkdir", folder)
	l.expect(7, "^"+regexp.QuoteMeta("<a  b><><$HOME;'\"\n><--host>input"+folder)+"\n$",
		`cd "$1"; shift; printf input | fracgpuctl --host gpu1 run 1GiB -- sh -c 'printf "<%s>" "$@"; cat; pwd; exit 7' sh "$@"`, folder, "a  b", "", "$HOME;'\"\n", "--host")
	l.expect(0, "^1\n2\n$", `seq 2 | while read -r n; do fracgpuctl --host gpu1 leases >/dev/null; echo $n; done`)
	l.expect(125, "is to start in .*/only-here, and on .*no such file",
		`unshare --mount sh -ec 'mount -t tmpfs none "$0"; mkdir "$0/only-here"; cd "$0/only-here"; fracgpuctl --host gpu1 run 1GiB -- true' "$1"`, folder)
	l.expect(0, `/dev/pts/\d+`, `script -qec 'fracgpuctl --host gpu1 run 1GiB -- tty' /dev/null`)

	for signal, want := range map[syscall.Signal]string{syscall.SIGUSR1: "exit status 9", syscall.SIGTERM: "signal: terminated", syscall.SIGINT: "signal: interrupt"} {
		command := l.command(`exec fracgpuctl --host gpu1 run 1GiB -- python3 -c 'import os, signal, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.signal(signal.SIGUSR1, lambda *_: os._exit(9))
print(flush=True)
time.sleep(600)'`)
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		output, _ := command.StdoutPipe()
		if err := command.Start(); err != nil {
			t.Fatal(err)
		}
		_, _ = bufio.NewReader(output).ReadString('\n')
		_ = syscall.Kill(-command.Process.Pid, signal)
		if err := command.Wait(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("after %s: %v", signal, err)
		}
		l.hosts["gpu1"].awaitCounts(0, 0)
	}
}

// BenchmarkHosts asks 20 hosts, and one, through a stand-in for ssh that takes half a second to connect.
func BenchmarkHosts(b *testing.B) {
	dir := b.TempDir()
	var names []string
	for range 20 {
		h := startHost(b, "--gpus", "4xA100-80GB")
		names = append(names, filepath.Base(h.getenv("FRACGPU_ROOT")))
		writeFile(b, filepath.Join(dir, names[len(names)-1]), "export FRACGPU_SOCKET="+h.getenv("FRACGPU_SOCKET"))
	}
	writeFile(b, dir+"/ssh", "#!/bin/sh\nwhile [ $# -gt 2 ]; do shift; done; sleep 0.5; . "+dir+`/$1; exec sh -c "$2"`)
	var one, all timings
	for range 9 {
		for list, took := range map[string]*timings{names[0]: &one, strings.Join(names, ","): &all} {
			command := exec.Command("fracgpuctl", "hosts", "3g.40gb")
			command.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"), "FRACGPU_HOSTS="+list)
			took.add(b, command.Run)
		}
	}
	b.ReportMetric(all.percentile(50)/one.percentile(50), "x-one-host")
}
