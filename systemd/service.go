package systemd

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"
)

// Listener returns the socket that systemd has opened for this process, or nil.
func Listener() (net.Listener, error) {
	listeners, err := activation.Listeners()
	if err != nil || len(listeners) == 0 {
		return nil, err
	}
	if _, isUnix := listeners[0].(*net.UnixListener); !isUnix || len(listeners) > 1 {
		return nil, errors.New("socket activation must pass exactly one Unix stream socket")
	}
	return listeners[0], nil
}

// Report says that the service is ready, and then keeps its status line current until ctx ends.
// The watchdog is fed only when status answers, so a service that has stopped working is restarted.
func Report(ctx context.Context, status func(context.Context) (string, error)) {
	interval := 5 * time.Second
	if watchdog, _ := daemon.SdWatchdogEnabled(false); watchdog > 0 {
		interval = min(interval, watchdog/3)
	}
	if listening, _ := daemon.SdNotify(false, daemon.SdNotifyReady); !listening {
		return
	}
	for {
		if line, err := status(ctx); err == nil {
			_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog+"\nSTATUS="+strings.ReplaceAll(line, "\n", "; "))
		}
		select {
		case <-ctx.Done():
			_, _ = daemon.SdNotify(false, daemon.SdNotifyStopping)
			return
		case <-time.After(interval):
		}
	}
}

// JournalHandler returns a handler that makes each attribute a journal field, or nil when stderr is not the journal.
func JournalHandler(level slog.Level) slog.Handler {
	if connected, _ := journal.StderrIsJournalStream(); !connected || !journal.Enabled() {
		return nil
	}
	return journalHandler{level: level}
}

type journalHandler struct {
	level slog.Level
	attrs []slog.Attr
}

func (h journalHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }
func (h journalHandler) WithGroup(string) slog.Handler                    { return h }

func (h journalHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = append(h.attrs[:len(h.attrs):len(h.attrs)], attrs...)
	return h
}

func (h journalHandler) Handle(_ context.Context, record slog.Record) error {
	message, fields := record.Message, map[string]string{"SYSLOG_IDENTIFIER": "fracgpud"}
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	record.Attrs(func(attr slog.Attr) bool {
		fields["FRACGPU_"+strings.ToUpper(attr.Key)] = attr.Value.String()
		message += " " + attr.String()
		return true
	})
	priority := journal.PriInfo
	switch {
	case record.Level >= slog.LevelError:
		priority = journal.PriErr
	case record.Level >= slog.LevelWarn:
		priority = journal.PriWarning
	case record.Level < slog.LevelInfo:
		priority = journal.PriDebug
	}
	return journal.Send(message, priority, fields)
}
