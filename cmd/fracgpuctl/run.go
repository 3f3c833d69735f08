package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/signals"
)

const runsAnnotation = "runs"

func (a *app) runCommand() *cobra.Command {
	request := &fracgpuv1.CreateLeaseRequest{BindToCaller: true}
	var in string
	var command *cobra.Command
	command = &cobra.Command{
		Use:   "run SHARE [flags] -- CMD...",
		Short: "Hold a share for as long as a command runs",
		Long:  "Hold a share for as long as a command and its children run.\n\n" + shareHelp,
		Example: `  fracgpuctl run 6GiB -- python serve.py
  fracgpuctl run 1g.10gb --replicas 4 -- sh -c 'python sweep.py --seed $FRACGPU_REPLICA'
  fracgpuctl run --in embed -- python serve.py`,
		Annotations:       map[string]string{runsAnnotation: "true"},
		Args:              shareAndCommand,
		ValidArgsFunction: a.completeShares,
		RunE: a.action(func(ctx context.Context, args []string) error {
			dash := command.ArgsLenAtDash()
			if _, err := exec.LookPath(args[dash]); err != nil {
				return err
			}
			if command.Flags().Changed("in") {
				return a.enter(ctx, command, in, args)
			}
			if err := setShare(request, args[:dash]); err != nil {
				return err
			}
			granted, err := a.acquire(ctx, request)
			switch {
			case err != nil:
				return err
			case request.GetDryRun():
				return a.showGranted(granted.GetLease())
			}
			announce(granted.GetLease(), request)
			if request.GetReplicas() == 0 {
				return a.supervise(&fracgpuv1.AttachLeaseRequest{Id: granted.GetLease().GetId()}, args[dash:], func() error { return nil })
			}
			return a.runReplicas(granted.GetLeases(), args[dash:])
		}),
	}
	a.requestFlags(command, request)
	command.Flags().Var(positiveFlag{into: &request.Replicas}, "replicas", "start `N` copies, each on its own share, all or none")
	command.Flags().StringVar(&in, "in", "", "run it in this `lease` of yours, which stays afterwards, and take no new share")
	_ = command.RegisterFlagCompletionFunc("in", a.completeLeases)
	return command
}

// announce says what could end a command before its time, or slow it down unasked.
func announce(lease *fracgpuv1.Lease, request *fracgpuv1.CreateLeaseRequest) {
	if limit := describeComputeCap(lease.GetDevices()[0]); limit != "" && request.GetComputePercent() == 0 {
		fmt.Fprintf(os.Stderr, "fracgpuctl: lease %s: %s; --compute sets another\n", lease.GetId(), limit)
	}
	if lease.GetBorrowing() || lease.GetIdle() != nil || lease.GetExpiresAt() != nil || lease.GetYieldsAt() != nil {
		fmt.Fprintf(os.Stderr, "fracgpuctl: lease %s %s;%s", lease.GetId(), describeExpiry(lease), describeTerms(lease)[1:])
	}
}

func (a *app) enter(ctx context.Context, command *cobra.Command, name string, args []string) error {
	describesLease := command.ArgsLenAtDash() > 0
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) { describesLease = describesLease || (flag.Changed && flag.Name != "in") })
	if describesLease {
		return errors.New("--in takes the lease as it is, with no share and no flags that describe one")
	}
	lease, err := a.getLease(ctx, name)
	if err != nil {
		return err
	}
	return a.supervise(&fracgpuv1.AttachLeaseRequest{Id: lease.GetId(), Enter: true}, args, func() error { return nil })
}

// Each replica has a supervisor of its own, since a lease's family is all that descends from one process.
// A supervisor writes a byte to its first extra file once it is attached, and starts on reading one from its second.
const readyFile, startFile = 3, 4

func (a *app) replicaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "supervise-replica ID -- CMD...", Hidden: true, Args: arguments(2, unlimited),
		Annotations: map[string]string{runsAnnotation: "true"},
		RunE: a.action(func(_ context.Context, args []string) error {
			return a.supervise(&fracgpuv1.AttachLeaseRequest{Id: args[0]}, args[1:], func() error {
				ready, start := os.NewFile(readyFile, "ready"), os.NewFile(startFile, "start")
				defer start.Close()
				_, _ = ready.Write([]byte{1})
				ready.Close()
				if _, err := start.Read(make([]byte, 1)); err != nil {
					return errors.New("not started, since another replica could not be")
				}
				return nil
			})
		}),
	}
}

// runReplicas starts all copies or none, and ends as the first that failed.
func (a *app) runReplicas(leases []*fracgpuv1.Lease, argv []string) error {
	relay := signals.NewRelay()
	defer relay.StopWitness()
	supervisors, err := a.startSupervisors(leases, argv)
	relay.Forward(func(s syscall.Signal) {
		for _, supervisor := range supervisors {
			_ = supervisor.Process.Signal(s)
		}
	})
	var first exitError
	for _, supervisor := range supervisors {
		_ = supervisor.Wait()
		ended := endingAs(supervisor.ProcessState.Sys().(syscall.WaitStatus))
		// Ctrl-C must stop a loop of runs, even if a replica had failed before it.
		if first.status == 0 || ended.signal == syscall.SIGINT {
			first = ended
		}
	}
	if err != nil && first.signal == 0 {
		return err
	}
	return first
}

func (a *app) startSupervisors(leases []*fracgpuv1.Lease, argv []string) (supervisors []*exec.Cmd, err error) {
	readyOut, readyIn, readyErr := os.Pipe()
	startOut, startIn, startErr := os.Pipe()
	self, selfErr := os.Executable()
	if err := errors.Join(readyErr, startErr, selfErr); err != nil {
		return nil, err
	}
	defer startIn.Close()
	for index, lease := range leases {
		supervisor := exec.Command(self, slices.Concat([]string{"supervise-replica", "--socket", a.socket, lease.GetId(), "--"}, argv)...)
		supervisor.Env = append(os.Environ(), "FRACGPU_REPLICA="+strconv.Itoa(index), "FRACGPU_REPLICAS="+strconv.Itoa(len(leases)))
		supervisor.Stdout, supervisor.Stderr, supervisor.ExtraFiles = os.Stdout, os.Stderr, []*os.File{readyIn, startOut}
		if index == 0 {
			supervisor.Stdin = os.Stdin
		}
		if err := supervisor.Start(); err != nil {
			return supervisors, err
		}
		supervisors = append(supervisors, supervisor)
	}
	readyIn.Close()
	for attached := range leases {
		if _, err := readyOut.Read(make([]byte, 1)); err != nil {
			return supervisors, fmt.Errorf("only %d of %d replicas could be started, so none was", attached, len(leases))
		}
	}
	_, err = startIn.WriteString(strings.Repeat("1", len(leases)))
	return supervisors, err
}
