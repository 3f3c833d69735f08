package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/share"
)

// timeFlag takes a date, a time, or how long ago.
type timeFlag struct{ into **timestamppb.Timestamp }

func (timeFlag) Type() string   { return "time" }
func (timeFlag) String() string { return "" }

func (f timeFlag) Set(text string) error {
	if ago, err := share.ParseDuration(text); err == nil {
		*f.into = timestamppb.New(time.Now().Add(-ago))
		return nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.RFC3339} {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*f.into = timestamppb.New(at)
			return nil
		}
	}
	return fmt.Errorf("give a date such as 2027-01-05, or how long ago, such as 7d")
}

func (a *app) usageCommand() *cobra.Command {
	request := &fracgpuv1.GetUsageRequest{}
	command := &cobra.Command{
		Use: "usage", Short: "Show GPU-hours, their cost, and advice on sizes", Args: cobra.NoArgs,
		Example: "  fracgpuctl usage --since 2027-01-01 --by team -o csv",
		RunE: a.action(func(ctx context.Context, _ []string) error {
			report, err := a.getUsage(ctx, request)
			if err != nil {
				return err
			}
			return a.show(report, func() string {
				if a.output == "csv" {
					return usageCSV(report)
				}
				return usageTable(report)
			})
		}, "csv"),
	}
	command.Flags().Var(timeFlag{&request.Since}, "since", "the start of the period (default: 30d ago)")
	command.Flags().Var(timeFlag{&request.Until}, "until", "its end (default: now)")
	command.Flags().StringSliceVar(&request.By, "by", nil, "any of user, team and name (default: all three)")
	return command
}

// getUsage joins all pages of the report.
func (a *app) getUsage(ctx context.Context, request *fracgpuv1.GetUsageRequest) (*fracgpuv1.GetUsageResponse, error) {
	request.PageSize = 5000 // rows of the longest names make under 4 MiB
	report, err := a.client.GetUsage(ctx, request)
	for err == nil && report.GetNextPageToken() != "" {
		request.Since = report.GetSince()
		request.Until = report.GetUntil()
		request.PageToken = report.GetNextPageToken()
		var page *fracgpuv1.GetUsageResponse
		page, err = a.client.GetUsage(ctx, request)
		report.Rows = append(report.Rows, page.GetRows()...)
		report.NextPageToken = page.GetNextPageToken()
	}
	return report, err
}

// inert keeps a spreadsheet from taking text for a formula.
func inert(text string) string {
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

func usageCSV(report *fracgpuv1.GetUsageResponse) string {
	number := func(value float64) string { return strconv.FormatFloat(value, 'f', 6, 64) }
	rows := [][]string{{"user", "team", "name", "leases", "gpu_hours", "cost", "saving"}}
	for _, row := range report.GetRows() {
		rows = append(rows, []string{
			inert(row.GetUser()), inert(row.GetTeam()), inert(row.GetName()), fmt.Sprint(row.GetLeases()),
			number(row.GetGpuHours()), number(row.GetCost()), number(row.GetSaving()),
		})
	}
	var out strings.Builder
	_ = csv.NewWriter(&out).WriteAll(rows)
	return out.String()
}

func usageTable(report *fracgpuv1.GetUsageResponse) string {
	const layout = "Jan 2 2006 15:04"
	out := fmt.Sprintf("%s to %s\n", report.GetSince().AsTime().Local().Format(layout), report.GetUntil().AsTime().Local().Format(layout))
	if len(report.GetRows()) == 0 {
		return out + "no leases\n"
	}
	rows, total := [][]string{{"USER", "TEAM", "NAME", "LEASES", "GPU-HOURS", "", "COST", "SAVED"}}, &fracgpuv1.UsageRow{User: "total"}
	cells := func(row *fracgpuv1.UsageRow, bar string) []string {
		return []string{
			orDash(row.GetUser()), orDash(row.GetTeam()), orDash(row.GetName()), fmt.Sprint(row.GetLeases()),
			fmt.Sprintf("%9.2f", row.GetGpuHours()), bar, fmt.Sprintf("%.2f", row.GetCost()), fmt.Sprintf("%.2f", row.GetSaving()),
		}
	}
	for _, row := range report.GetRows() {
		rows = append(rows, cells(row, meter(row.GetGpuHours()/report.GetRows()[0].GetGpuHours(), 16)))
		total.Leases, total.GpuHours = total.Leases+row.GetLeases(), total.GpuHours+row.GetGpuHours()
		total.Cost, total.Saving = total.Cost+row.GetCost(), total.Saving+row.GetSaving()
	}
	rows = append(rows, cells(total, ""))
	for i := range rows {
		if !report.GetPriced() {
			rows[i] = slices.Delete(rows[i], 6, 8)
		}
	}
	out += table("", rows)
	for _, advice := range report.GetAdvice() {
		out += fmt.Sprintf("advice: %s (%s): %s\n", advice.GetLeaseId(), strings.TrimSpace(advice.GetUser()+" "+advice.GetName()), advice.GetMessage())
	}
	return out
}

func (a *app) historyCommand() *cobra.Command {
	request := &fracgpuv1.ListHistoryRequest{}
	command := &cobra.Command{
		Use: "history [ID]", Aliases: []string{"why"}, Short: "Show past grants, refusals and reclaims, or why one lease ended", Args: cobra.MaximumNArgs(1),
		RunE: a.action(func(ctx context.Context, args []string) error {
			request.LeaseId = strings.Join(args, "")
			history, err := a.client.ListHistory(ctx, request)
			if err != nil {
				return err
			} else if len(history.GetEvents()) == 0 && len(args) > 0 {
				return fmt.Errorf("the history has no lease %q", args[0])
			}
			return a.show(history, func() (lines string) {
				for _, event := range history.GetEvents() {
					lines += describeEvent(event) + "\n"
				}
				return lines
			})
		}),
	}
	command.Flags().Var(timeFlag{&request.Since}, "since", "only from then on")
	command.Flags().Var(positiveFlag{into: &request.Limit}, "limit", "the last `N` entries (default 100)")
	return command
}
