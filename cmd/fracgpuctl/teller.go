package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// teller puts the lease's events on the terminal.
type teller struct {
	id    string
	since time.Time // what happened before is another command's business
	mutex sync.Mutex
	told  []string
}

func (t *teller) tell(message string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if message == "" || slices.Contains(t.told, message) {
		return
	}
	news := message
	for _, earlier := range t.told {
		news = strings.TrimPrefix(news, earlier+"; ") // the event of a signal repeats why the lease is ending
	}
	t.told = append(t.told, message)
	fmt.Fprintf(os.Stderr, "fracgpuctl: lease %s: %s\n", t.id, news)
}

// follow tells events until ctx ends, across restarts of the daemon. It returns once the first subscription stands.
func (t *teller) follow(ctx context.Context, a *app) {
	subscribed := make(chan struct{})
	go func() {
		t.listen(ctx, a, func() { close(subscribed) })
		for ctx.Err() == nil {
			time.Sleep(200 * time.Millisecond)
			t.listen(ctx, a, func() { t.catchUp(ctx, a) })
		}
	}()
	select {
	case <-subscribed:
	case <-time.After(time.Second):
	}
}

// listen tells events for as long as one subscription lasts.
func (t *teller) listen(ctx context.Context, a *app, onSubscribed func()) {
	stream, err := a.client.WatchEvents(ctx, &fracgpuv1.WatchEventsRequest{LeaseId: t.id}, grpc.WaitForReady(true))
	if err == nil {
		_, err = stream.Header()
	}
	onSubscribed()
	for err == nil {
		var received *fracgpuv1.WatchEventsResponse
		received, err = stream.Recv()
		if err == nil && ctx.Err() == nil {
			t.forget(received.GetEvent())
			t.tell(received.GetEvent().GetMessage())
		}
	}
}

// catchUp tells what no subscription has brought, such as a warning that a daemon gave right after its start.
func (t *teller) catchUp(ctx context.Context, a *app) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	since := time.Now().Add(-min(time.Since(t.since), time.Minute))
	history, _ := a.client.ListHistory(ctx, &fracgpuv1.ListHistoryRequest{LeaseId: t.id, Since: timestamppb.New(since)})
	for _, event := range history.GetEvents() {
		if event.GetKind() != "granted" {
			t.tell(event.GetMessage())
		}
	}
}

// forget lets a message be told again when it is about something new: only the ends of a lease repeat themselves.
func (t *teller) forget(event *fracgpuv1.Event) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if event.GetKind() != "ended" {
		t.told = slices.DeleteFunc(t.told, func(message string) bool { return message == event.GetMessage() })
	}
}
