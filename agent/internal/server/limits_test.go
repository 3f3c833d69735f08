package server

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/fracgpu/fracgpu/agent/internal/policy"
	"github.com/fracgpu/fracgpu/agent/internal/record"
)

func TestCallsAreLimitedForEachUserAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := &limiter{users: map[int]*allowance{}}
		callsUntilRefused := func(uid int, keepOpen bool) (count int, refusal string) {
			ctx := peer.NewContext(context.Background(), &peer.Peer{AuthInfo: peerInfo{caller: policy.Caller{User: record.User{UID: uid}}}})
			for ; count < 5000; count++ {
				end, err := limits.begin(ctx)
				if err != nil {
					return count, fmt.Sprint(err)
				} else if !keepOpen {
					end()
				}
			}
			return count, ""
		}
		for _, c := range []struct {
			pause     time.Duration
			uid, want int
			keepOpen  bool
			refusal   string
		}{
			{0, 1, 2000, false, "500 calls a second"}, {time.Second, 1, 500, false, "500 calls a second"},
			{0, 2, 2000, true, "500 calls a second"}, {time.Minute, 2, 48, true, "2048 open calls"}, {0, 0, 5000, false, ""},
		} {
			time.Sleep(c.pause)
			if got, refusal := callsUntilRefused(c.uid, c.keepOpen); got != c.want || !strings.Contains(refusal, c.refusal) {
				t.Errorf("%+v: %d calls, then %q", c, got, refusal)
			}
		}
	})
}
