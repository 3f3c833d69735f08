package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os/user"
	"slices"
	"time"

	"github.com/fracgpu/fracgpu/agent/internal/config"
	"github.com/fracgpu/fracgpu/agent/internal/ledger"
	"github.com/fracgpu/fracgpu/agent/internal/loop"
	"github.com/fracgpu/fracgpu/nvml"
)

// hostAccounts asks the host's name service, which can be slow.
type hostAccounts struct{}

func (hostAccounts) HasUser(name string) bool {
	_, err := user.Lookup(name)
	return err == nil
}

func (hostAccounts) HasGroup(name string) bool {
	_, err := user.LookupGroup(name)
	return err == nil
}

// reviewNames keeps the warnings about unknown users and groups current, as the configuration and the host's accounts change.
func reviewNames(ctx context.Context, events *loop.Loop, settings *config.Config, reconfigured <-chan *config.Config) {
	var reported []string
	for {
		unknown := settings.UnknownNames(hostAccounts{})
		if !slices.Equal(unknown, reported) {
			reported = unknown
			events.Post(ledger.UnknownNames(unknown))
			for _, message := range unknown {
				slog.Warn(message)
			}
		}
		select {
		case <-ctx.Done():
			return
		case settings = <-reconfigured:
		case <-time.After(time.Minute):
		}
	}
}

func checkConfig(opts options) error {
	source := opts.source()
	settings, err := source.Load()
	if err != nil {
		return err
	}
	if source.Optional {
		fmt.Printf("%s does not exist; the defaults apply\n", opts.config)
	} else {
		fmt.Printf("%s is valid\n", opts.config)
	}
	warnings := settings.UnknownNames(hostAccounts{})
	if len(settings.Policy.Prices) > 0 {
		if models := hostModels(); len(models) > 0 {
			warnings = append(warnings, settings.UnusedPrices(models)...)
		}
	}
	for _, warning := range warnings {
		fmt.Println("warning:", warning)
	}
	return nil
}

// hostModels returns the models of the host's cards, or none if the driver does not tell them soon.
func hostModels() []string {
	found := make(chan []string, 1)
	go func() { found <- readModels() }()
	select {
	case models := <-found:
		return models
	case <-time.After(5 * time.Second):
		return nil
	}
}

func readModels() []string {
	library, err := nvml.Open()
	if err != nil {
		return nil
	}
	defer library.Close()
	count, _ := library.Count()
	var models []string
	for index := range count {
		device, err := library.Device(index)
		if err != nil {
			continue
		}
		if card, err := device.Describe(); err == nil {
			models = append(models, card.Model)
		}
	}
	return models
}
