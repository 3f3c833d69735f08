package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func (a *app) historyCommand() *cobra.Command {
	request := &fracgpuv1.ListHistoryRequest{}
	var command *cobra.Command
	command = &cobra.Command{
		Use: "history [ID|PID]", Aliases: []string{"why"}, Args: arguments(0, 1),
		Short: "Show past grants, refusals and reclaims, or what became of one lease, job or process and which share would suit it",
		RunE: a.action(func(ctx context.Context, args []string) error {
			request.LeaseId = strings.Join(args, "")
			history, err := a.client.ListHistory(ctx, request)
			if err != nil {
				return err
			}
			if len(args) > 0 {
				wait := a.describeWait(ctx, args[0])
				if wait != nil && (len(history.GetEvents()) == 0 || mentions(history.GetEvents(), wait.GetLeaseId(), wait.GetTask())) {
					history.Events = append(history.Events, wait)
				}
				if len(history.GetEvents()) == 0 {
					return fmt.Errorf("the history has no lease %q, and no job, reservation or pid that it could be", args[0])
				}
			}
			return a.show(history, func() string {
				if a.output == "csv" {
					return historyCSV(history.GetEvents())
				}
				if len(args) == 0 {
					return describeEvents(history.GetEvents(), false)
				}
				return a.explain(ctx, args[0], history.GetEvents(), command.CalledAs() == "why")
			})
		}, "csv"),
	}
	command.Flags().Var(timeFlag{into: &request.Since}, "since", "only from then on")
	command.Flags().Var(positiveFlag{into: &request.Limit}, "limit", "the last `N` entries (default 100)")
	command.Flags().StringVar(&request.User, "user", "", "only this user's")
	return command
}

// explain words what the history has of one thing. With isBrief, an array's tasks are summed up in place of their events.
func (a *app) explain(ctx context.Context, id string, events []*fracgpuv1.Event, isBrief bool) string {
	tasks, _ := a.listJobs(ctx, id)
	if len(tasks) > 0 && !mentions(events, "", tasks[0].GetId()) {
		tasks = nil
	}
	if len(tasks) > 1 && isBrief {
		last := events[len(events)-1]
		events = slices.DeleteFunc(events, func(event *fracgpuv1.Event) bool {
			return event.GetTask() != tasks[0].GetJob() && (event != last || api.KindOf(event) != api.EventQueued)
		})
		return describeEvents(events, false) + summarize(tasks)
	}
	// The polls may have missed the peak at which it ran out, and would call the share large enough.
	hasRunOut := slices.ContainsFunc(tasks, func(task *fracgpuv1.Task) bool { return task.GetOutOfMemory() || task.GetShareReason() != "" })
	text := describeEvents(events, !hasRunOut)
	if live, _ := a.getLease(ctx, id); live.GetSizing() != nil && api.StateOf(live) != api.LeaseEnded && mentions(events, live.GetId(), "") {
		text += fmt.Sprintf("lease %s so far: %s\n", live.GetId(), describeSizing(live.GetSizing()))
	}
	return text + describeSizes(tasks) + describeRetry(tasks)
}

// mentions reports whether an event is of that lease, or of that task's job.
// A job and a lease can have the same name, and only the events tell which of them the daemon has taken the name for.
func mentions(events []*fracgpuv1.Event, lease, task string) bool {
	job, _, _ := strings.Cut(task, ".")
	return slices.ContainsFunc(events, func(event *fracgpuv1.Event) bool {
		eventJob, _, _ := strings.Cut(event.GetTask(), ".")
		return (lease != "" && event.GetLeaseId() == lease) || (job != "" && eventJob == job)
	})
}

func describeEvents(events []*fracgpuv1.Event, withSizing bool) string {
	var lines strings.Builder
	for _, event := range events {
		fmt.Fprintln(&lines, describeEvent(event))
		if withSizing && event.GetSizing() != nil {
			fmt.Fprintf(&lines, "lease %s: %s\n", event.GetLeaseId(), describeSizing(event.GetSizing()))
		}
	}
	return lines.String()
}

func historyCSV(events []*fracgpuv1.Event) string {
	rows := [][]string{{"time", "kind", "lease", "task", "user", "reason", "exit_status", "count", "message"}}
	for _, event := range events {
		exitStatus := ""
		if event.ExitStatus != nil {
			exitStatus = fmt.Sprint(event.GetExitStatus())
		}
		rows = append(rows, []string{
			event.GetTime().AsTime().Local().Format(time.RFC3339), event.GetKind(), event.GetLeaseId(), event.GetTask(), inert(event.GetOwner()),
			event.GetReason(), exitStatus, fmt.Sprint(max(event.GetCount(), 1)), inert(strings.ReplaceAll(event.GetMessage(), "\n", "; ")),
		})
	}
	return toCSV(rows)
}
