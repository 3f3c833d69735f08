package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/loop"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/usage"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func (s *service) ListHistory(ctx context.Context, request *fracgpuv1.ListHistoryRequest) (*fracgpuv1.ListHistoryResponse, error) {
	if err := cmp.Or(checkText("id", request.GetLeaseId()), checkRange("limit", request.GetLimit(), 5000)); err != nil {
		return nil, err
	}
	id, limit := toID(request.GetLeaseId()), cmp.Or(int(request.GetLimit()), 100)
	var events []*fracgpuv1.Event
	err := s.Store.History(request.GetSince().AsTime(), id, func(event record.Event) bool {
		if id == "" || event.Lease == id {
			events = append(events, eventMessage(event))
		}
		return len(events) < limit && ctx.Err() == nil
	})
	slices.Reverse(events)
	return &fracgpuv1.ListHistoryResponse{Events: events}, err
}

func (s *service) GetUsage(ctx context.Context, request *fracgpuv1.GetUsageRequest) (*fracgpuv1.GetUsageResponse, error) {
	report := usage.Report{To: time.Now(), By: request.GetBy(), Prices: s.Loop.Config().Policy.Prices}
	if request.GetUntil() != nil {
		report.To = request.GetUntil().AsTime()
	}
	report.From = report.To.AddDate(0, 0, -30)
	if request.GetSince() != nil {
		report.From = request.GetSince().AsTime()
	}
	fields := []string{"user", "team", "name"}
	if len(report.By) == 0 {
		report.By = fields
	}
	if !report.From.Before(report.To) || report.From.Unix() < 0 || slices.ContainsFunc(report.By, func(by string) bool { return !slices.Contains(fields, by) }) {
		return nil, invalid("the period must start before it ends, and usage is grouped by user, team or name")
	}
	live, err := loop.Read(ctx, s.Loop, (*ledger.Ledger).Holdings)
	if err != nil {
		return nil, err
	}
	counted := map[string]time.Time{} // a lease that ends between the two readings is in both
	for _, event := range slices.Backward(live) {
		counted[event.Lease] = event.Held.From
		report.Add(event)
	}
	err = s.Store.History(report.From, `"held"`, func(event record.Event) bool {
		if event.Held != nil && !counted[event.Lease].Equal(event.Held.From) {
			report.Add(event)
		}
		return ctx.Err() == nil
	})
	response := &fracgpuv1.GetUsageResponse{Since: timestamppb.New(report.From), Until: timestamppb.New(report.To), Priced: len(report.Prices) > 0}
	for _, row := range report.Rows() {
		response.Rows = append(response.Rows, &fracgpuv1.UsageRow{
			User: row.User, Team: row.Team, Name: row.Name, Leases: int32(row.Leases), GpuHours: row.GPUHours, Cost: row.Cost, Saving: row.WholeCardCost - row.Cost,
		})
	}
	for _, advice := range slices.Backward(report.Advice) {
		response.Advice = append(response.Advice, &fracgpuv1.Advice{LeaseId: advice.Lease, User: advice.User, Name: advice.Name, Message: advice.Message})
	}
	return response, err
}
