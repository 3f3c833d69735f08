package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func TestEveryProfileUpToItsCountAndNoFurther(t *testing.T) {
	t.Parallel()
	for card, counts := range map[string]string{
		"A30":       "1g.6gb=4 1g.6gb+me=1 2g.12gb=2 2g.12gb+me=1 4g.24gb=1 1c.4g.24gb=4",
		"A100-40GB": "1g.5gb=7 1g.5gb+me=1 1g.10gb=4 2g.10gb=3 3g.20gb=2 4g.20gb=1 7g.40gb=1",
		"A100-80GB": "1g.10gb=7 1g.10gb+me=1 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1 1c.3g.40gb=6 2c.7g.80gb=3",
		"H100":      "1g.10gb=7 1g.10gb+me=1 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1",
		"H200":      "1g.18gb=7 1g.18gb+me=1 1g.35gb=4 2g.35gb=3 3g.71gb=2 4g.71gb=1 7g.141gb=1",
		"B200":      "1g.23gb=7 1g.23gb+me=1 1g.45gb=4 2g.45gb=3 3g.90gb=2 4g.90gb=1 7g.180gb=1",
	} {
		t.Run(card, func(t *testing.T) {
			h := startHost(t, "--gpus", card)
			for entry := range strings.FieldsSeq(counts) {
				profile, want, _ := strings.Cut(entry, "=")
				var uuids []string
				lease, err := h.lease(profile)
				for ; err == nil && len(uuids) < 10; lease, err = h.lease(profile) {
					uuids = append(uuids, lease.GetDevices()[0].GetUuid())
				}
				if fmt.Sprint(len(uuids)) != want || status.Code(err) != codes.ResourceExhausted || api.Reason(err) != "NO_ROOM" {
					t.Fatalf("%s: %d leases, then %v; want %s, then NO_ROOM", profile, len(uuids), err, want)
				}
				for _, in := range h.hardware().GPUs[0].Instances {
					if strings.HasSuffix(profile, in.Profile) {
						uuids = slices.DeleteFunc(uuids, onceEach(in.UUIDs))
					}
				}
				if len(uuids) > 0 {
					t.Fatalf("%s: leased twice, or not on the card: %v", profile, uuids)
				}
				h.run("fracgpuctl", "release", "--all")
			}
		})
	}
}

// onceEach matches each of the values one time.
func onceEach(values []string) func(string) bool {
	return func(value string) bool {
		i := slices.Index(values, value)
		if i >= 0 {
			values = slices.Delete(values, i, i+1)
		}
		return i >= 0
	}
}

func TestHealthReflectionAndEvents(t *testing.T) {
	t.Parallel()
	h, ctx := startHost(t), t.Context()
	conn, err := grpc.NewClient("unix://"+h.getenv("FRACGPU_SOCKET"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if health, err := healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{}); health.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		t.Errorf("health: %v, %v", health, err)
	}
	mirror, err := reflectionv1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	if err == nil {
		err = mirror.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}})
	}
	if err != nil {
		t.Fatal(err)
	}
	if services, err := mirror.Recv(); !strings.Contains(services.String(), "fracgpu.v1.LeaseService") {
		t.Errorf("reflection: %v, %v", services, err)
	}

	events, err := h.WatchEvents(ctx, &fracgpuv1.WatchEventsRequest{})
	if err == nil {
		_, err = events.Header()
	}
	if err != nil {
		t.Fatal(err)
	}
	h.run("sh", "-c", "fracgpuctl lease whole; fracgpuctl lease whole; fracgpuctl release --all")
	for _, want := range []string{"granted", "refused", "ending", "ended"} {
		if got, err := events.Recv(); got.GetEvent().GetKind() != want {
			t.Fatalf("got %v, %v; want %s", got, err, want)
		}
	}
}

func TestOneRequestIDIsOneLease(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--delays", "real")
	var callers sync.WaitGroup
	ids := make([]string, 5)
	for i := range ids {
		callers.Go(func() {
			granted, _ := h.CreateLease(t.Context(), &fracgpuv1.CreateLeaseRequest{Share: "1g.10gb", RequestId: "same"})
			ids[i] = granted.GetLease().GetId()
		})
	}
	callers.Wait()
	if leases := h.leases(); len(leases) != 1 || len(slices.Compact(ids)) != 1 || ids[0] != leases[0].GetId() {
		t.Errorf("callers got %v, and the host has %v", ids, leases)
	}
}

func TestAVanishedClientLeaksNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.run("fracgpu-sim", "inject", "hang")
	client := h.command("fracgpuctl", "lease", "7g.80gb", "--request-id", "gone")
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	find := func() error {
		_, err := h.GetLease(context.Background(), &fracgpuv1.GetLeaseRequest{Key: &fracgpuv1.GetLeaseRequest_RequestId{RequestId: "gone"}})
		return err
	}
	eventually(t, find)
	_ = client.Process.Kill()
	_ = client.Wait()
	eventually(t, func() error {
		if api.Reason(find()) != "NOT_FOUND" {
			return fmt.Errorf("the request is still there")
		}
		return nil
	})
	h.run("fracgpu-sim", "inject", "clear")
	if _, err := h.lease("whole"); err != nil || len(h.leases()) != 1 {
		t.Errorf("the card is not free: %v, %v", err, h.leases())
	}
}

func TestSlowStepsShowOnATerminal(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--delays", "real")
	if piped := h.run("sh", "-c", "fracgpuctl lease 3g.40gb && fracgpuctl release --all"); strings.ContainsAny(piped, "\x1b\r") {
		t.Errorf("piped output is not plain: %q", piped)
	}
	command := h.command("fracgpuctl", "lease", "7g.80gb")
	command.Env = append(command.Env, "TERM=xterm")
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 24, Cols: 80})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	shown, _ := io.ReadAll(terminal)
	if err := command.Wait(); err != nil || !strings.Contains(string(shown), "clearing away a warm instance on GPU 0") {
		t.Errorf("%v: %q", err, shown)
	}
}

func TestRunKeepsTheTerminal(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	command := h.command("fracgpuctl", "run", "0.1", "--", "sh", "-c", `test -t 0 && trap 'echo interrupted; exit 3' INT; echo ready; read line`)
	terminal, err := pty.Start(command)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	screen := bufio.NewReader(terminal)
	for line := ""; !strings.Contains(line, "ready") && err == nil; {
		line, err = screen.ReadString('\n')
	}
	_, _ = terminal.WriteString("\x03")
	shown, _ := io.ReadAll(screen)
	if _ = command.Wait(); command.ProcessState.ExitCode() != 3 || strings.Count(string(shown), "interrupted") != 1 || len(h.leases()) > 0 {
		t.Errorf("%v: %q", command.ProcessState, shown)
	}
}
