package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

func (a *app) drainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "drain GPU", Short: "Give no new leases on a card; its leases stay (admins only)",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeCards,
		RunE: a.action(func(ctx context.Context, args []string) error {
			response, err := a.client.DrainGpu(ctx, &fracgpuv1.DrainGpuRequest{Gpu: args[0]})
			if err != nil {
				return err
			}
			card := response.GetGpu()
			return a.show(card, func() string {
				return fmt.Sprintf("GPU %d is drained, with %s still on it\n", card.GetIndex(), plural(len(card.GetLeaseIds()), "lease"))
			})
		}),
	}
}

func (a *app) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resume GPU", Short: "Lease a drained or faulted card again (admins only)",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeCards,
		RunE: a.action(func(ctx context.Context, args []string) error {
			response, err := a.client.ResumeGpu(ctx, &fracgpuv1.ResumeGpuRequest{Gpu: args[0]})
			if err != nil {
				return err
			}
			card := response.GetGpu()
			return a.show(card, func() string {
				if !card.GetHealthy() {
					return fmt.Sprintf("GPU %d is no longer drained, but is still unhealthy; see `fracgpuctl status`\n", card.GetIndex())
				}
				return fmt.Sprintf("GPU %d takes leases again\n", card.GetIndex())
			})
		}),
	}
}

func (a *app) resetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "reset GPU", Short: "Reset a card that nothing uses, while the service runs on (admins only)",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeCards,
		RunE: a.action(func(ctx context.Context, args []string) error {
			response, err := a.client.ResetGpu(ctx, &fracgpuv1.ResetGpuRequest{Gpu: args[0]})
			if err != nil {
				return err
			}
			card := response.GetGpu()
			return a.show(card, func() string {
				switch index := card.GetIndex(); {
				case !card.GetHealthy():
					return fmt.Sprintf("GPU %d was reset, but is still unhealthy; see `fracgpuctl status`\n", index)
				case card.GetDrained():
					return fmt.Sprintf("GPU %d was reset, and is still drained; `fracgpuctl resume %d` puts it back\n", index, index)
				default:
					return fmt.Sprintf("GPU %d was reset, and takes leases\n", index)
				}
			})
		}),
	}
}
