package server

import (
	"context"
	"slices"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/loop"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func (s *service) DrainGpu(ctx context.Context, request *fracgpuv1.DrainGpuRequest) (*fracgpuv1.DrainGpuResponse, error) {
	card, err := s.drain(ctx, request.GetGpu(), true)
	return &fracgpuv1.DrainGpuResponse{Gpu: card}, err
}

func (s *service) ResumeGpu(ctx context.Context, request *fracgpuv1.ResumeGpuRequest) (*fracgpuv1.ResumeGpuResponse, error) {
	card, err := s.drain(ctx, request.GetGpu(), false)
	return &fracgpuv1.ResumeGpuResponse{Gpu: card}, err
}

func (s *service) drain(ctx context.Context, name string, on bool) (*fracgpuv1.Gpu, error) {
	if err := checkText("gpu", name); err != nil {
		return nil, err
	}
	name = strings.TrimSpace(name)
	if _, err := s.Loop.Call(ctx, func(ticket ledger.Ticket) ledger.Event {
		return ledger.Drain{Ticket: ticket, Caller: callerOf(ctx), GPU: name, On: on}
	}); err != nil {
		return nil, err
	}
	host, err := loop.Read(ctx, s.Loop, (*ledger.Ledger).Status)
	if err != nil {
		return nil, err
	}
	return cardMessage(host.Cards[slices.IndexFunc(host.Cards, func(card ledger.CardView) bool { return card.Is(name) })]), nil
}
