package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/share"
)

// restartPatience is how long a request waits for a daemon that went away while it was being served.
const restartPatience = 15 * time.Second

// shareFlags adds the flags that say what room is wanted, and by whom.
func (a *app) shareFlags(command *cobra.Command, request *fracgpuv1.CreateLeaseRequest) {
	flags := command.Flags()
	flags.StringVar(&request.Isolation, "isolation", "any", "any, hard (MIG, or a whole card or vGPU), mig, mps or timeslice")
	flags.Var(positiveFlag{&request.ComputePercent, "%"}, "compute", "the `percent` of a card's compute that the share needs")
	flags.Var(positiveFlag{into: &request.Count}, "count", "lease `N` such shares, all or none")
	flags.StringVar(&request.Gpu, "gpu", "", "only these cards, by index or UUID, with commas between")
	flags.StringVar(&request.Model, "model", "", "only cards of this model, such as A100")
	flags.StringVar(&request.Class, "class", "", "such as notebook, batch, production or sensitive (default: the host's default_class)")
	flags.StringVar(&request.Team, "team", "", "which of your teams it counts against")
	completeFlag(command, "class", "notebook", "batch", "production", "sensitive")
	completeFlag(command, "isolation", "any", "hard", "mig", "mps", "timeslice")
	_ = command.RegisterFlagCompletionFunc("gpu", a.completeCards)
}

// requestFlags adds the flags that describe a lease.
func (a *app) requestFlags(command *cobra.Command, request *fracgpuv1.CreateLeaseRequest) {
	a.shareFlags(command, request)
	flags := command.Flags()
	flags.StringVar(&request.Burst, "burst", "", "take a soft share, which may grow to this `share` while memory is free")
	flags.Var(ttlFlag{request}, "ttl", "how long the lease lasts, such as 30m, 8h, 2d or never")
	flags.Var(durationFlag{&request.Idle}, "idle", "give the lease back once it has been idle for so long")
	flags.Var(waitFlag{request}, "wait", "queue for room; --wait 10m gives up after so long")
	flags.Lookup("wait").NoOptDefVal = forever
	flags.StringVar(&request.Name, "name", "", "a label, which commands take in place of the id")
	flags.StringVar(&request.RequestId, "request-id", "", "repeating a request with the same id returns the same lease")
	flags.BoolVar(&request.DryRun, "dry-run", false, "say what would be granted, and change nothing")
}

// setShare takes the share from the command line, where "12 GiB" and "MIG 3g.40gb" may be two words.
func setShare(request *fracgpuv1.CreateLeaseRequest, words []string) error {
	request.Share = strings.Join(words, " ")
	if len(words) == 0 && (request.GetComputePercent() > 0 || request.GetIsolation() != "any") {
		return nil // the daemon names the rule that this breaks
	}
	if len(words) == 0 {
		return status.Error(codes.InvalidArgument, "SHARE is missing: say how much you need\n"+shareHelp)
	}
	if _, err := share.Parse(request.GetShare()); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

// probe fails at once where there is no daemon, before a call that would be patient with one that restarts.
func (a *app) probe() error {
	conn, err := net.Dial("unix", a.socket)
	if err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	return conn.Close()
}

// acquire asks for a lease. If the daemon restarts meanwhile it asks again, and the request id makes that safe.
func (a *app) acquire(ctx context.Context, request *fracgpuv1.CreateLeaseRequest) (*fracgpuv1.CreateLeaseResponse, error) {
	if err := a.probe(); err != nil {
		return nil, err
	}
	if err := a.keepToSlurmCards(ctx, request); err != nil {
		return nil, err
	}
	if request.GetRequestId() == "" {
		request.RequestId = rand.Text()
	}
	stopFollowing := a.followRequest(ctx, request)
	deadline := time.Now().Add(request.GetWaitTimeout().AsDuration())
	for lastContact := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		began := time.Now()
		response, err := a.client.CreateLease(ctx, request)
		if time.Since(began) > time.Second {
			lastContact = time.Now() // the daemon had the request for a while
		}
		patient := time.Since(lastContact) < restartPatience || request.GetWait()
		if request.GetWaitTimeout() != nil {
			request.WaitTimeout = durationpb.New(time.Until(deadline))
			patient = request.GetWaitTimeout().AsDuration() > 0
		}
		if !unavailable(err) || !patient {
			stopFollowing()
			tellAll(response.GetHints()...)
			return response, err
		}
	}
}

// followRequest shows what a request waits for. On a pipe that is one plain line for each place in the queue.
func (a *app) followRequest(ctx context.Context, request *fracgpuv1.CreateLeaseRequest) (finish func()) {
	key := &fracgpuv1.GetLeaseRequest{Key: &fracgpuv1.GetLeaseRequest_RequestId{RequestId: request.GetRequestId()}}
	describe := func(ctx context.Context) (text string, position int32) {
		found, _ := a.client.GetLease(ctx, key)
		if position = found.GetLease().GetQueuePosition(); position > 0 {
			text = fmt.Sprintf("number %d in the queue: ", position)
		}
		return text + found.GetLease().GetDetail(), position
	}
	if onTerminal(os.Stderr) || !request.GetWait() {
		return showProgress(ctx, func(ctx context.Context) string {
			text, _ := describe(ctx)
			return text
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		for last, pause := int32(0), 100*time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 5*time.Second) {
			time.Sleep(pause)
			if text, position := describe(ctx); position > 0 && position != last {
				last = position
				fmt.Fprintln(os.Stderr, "fracgpuctl:", text)
			}
		}
	}()
	return cancel
}

func unavailable(err error) bool { return status.Code(err) == codes.Unavailable }

func describeDryRun(lease *fracgpuv1.Lease) string {
	return fmt.Sprintf("would lease %s; nothing was changed\n%s", shapes(lease), describeDevices(lease))
}
