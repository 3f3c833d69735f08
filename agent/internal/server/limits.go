package server

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/fracgpu/fracgpu/agent/internal/refusal"
)

// Limits on each user but root, so that none can keep the daemon from the others.
const (
	maxConnections = 512
	maxOpenCalls   = 2048
	callsPerSecond = 500
	callBurst      = 2000
)

// limiter counts what each user has open.
type limiter struct {
	mutex sync.Mutex
	users map[int]*allowance
}

type allowance struct {
	connections, calls int
	rate               *rate.Limiter
}

func (l *limiter) with(uid int, change func(*allowance)) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.users[uid] == nil {
		l.users[uid] = &allowance{rate: rate.NewLimiter(callsPerSecond, callBurst)}
	}
	a := l.users[uid]
	change(a)
	if a.connections+a.calls == 0 && a.rate.Tokens() >= callBurst {
		delete(l.users, uid)
	}
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (c countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

// connect counts a connection. One past the limit lives just long enough to be told so, and one far past it not at all.
func (l *limiter) connect(uid int, conn net.Conn) (counted net.Conn, surplus bool) {
	count := 0
	l.with(uid, func(a *allowance) { a.connections++; count = a.connections })
	counted = countedConn{conn, sync.OnceFunc(func() { l.with(uid, func(a *allowance) { a.connections-- }) })}
	switch {
	case uid == 0 || count <= maxConnections:
		return counted, false
	case count > 2*maxConnections:
		counted.Close()
	default:
		time.AfterFunc(time.Second, func() { counted.Close() })
	}
	return counted, true
}

// begin counts a call, or refuses it.
func (l *limiter) begin(ctx context.Context) (end func(), err error) {
	from, limit := peerOf(ctx), ""
	l.with(from.caller.UID, func(a *allowance) {
		a.calls++
		switch {
		case from.caller.UID == 0:
		case from.surplus:
			limit = fmt.Sprint(maxConnections, " connections")
		case a.calls > maxOpenCalls:
			limit = fmt.Sprint(maxOpenCalls, " open calls")
		case !a.rate.Allow():
			limit = fmt.Sprint(callsPerSecond, " calls a second")
		}
	})
	end = func() { l.with(from.caller.UID, func(a *allowance) { a.calls-- }) }
	if limit != "" {
		end()
		return nil, &refusal.Error{Reason: refusal.TooMany, Message: "you are past the limit of " + limit + " for one user; slow down and try again"}
	}
	return end, nil
}
