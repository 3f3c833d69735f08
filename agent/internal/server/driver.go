package server

import (
	"context"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/record"
	"github.com/fracgpu/fracgpu/agent/internal/refusal"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/vgpu"
)

func (s *service) InstallDriver(ctx context.Context, request *fracgpuv1.InstallDriverRequest) (*fracgpuv1.InstallDriverResponse, error) {
	if refused := callerOf(ctx).CheckAdmin(s.Loop.Config(), "install a driver"); refused != nil {
		return nil, refused
	}
	plan, err := s.Driver.Install(ctx, request.GetDryRun())
	if err != nil {
		return nil, &refusal.Error{Reason: refusal.CannotInstall, Message: "cannot install the driver: " + err.Error()}
	}
	if !request.GetDryRun() && len(plan) > 0 {
		s.Loop.Post(ledger.Note{Caller: callerOf(ctx), Kind: record.EventDriverInstall, Message: "the driver's install was started by hand"})
	}
	return &fracgpuv1.InstallDriverResponse{Plan: plan}, nil
}

func driverMessage(status vgpu.Status, loaded string) *fracgpuv1.Driver {
	if loaded != "" {
		status.Version = loaded
	}
	return &fracgpuv1.Driver{
		State: string(status.State), Step: status.Step, Detail: status.Detail, Version: status.Version,
		DownloadedMib: float64(status.Done) / (1 << 20), DownloadMib: float64(status.Total) / (1 << 20),
		RetryAt: timestamp(status.RetryAt), LogFile: status.Log, Cloud: status.Cloud, InstanceType: status.InstanceType,
	}
}
