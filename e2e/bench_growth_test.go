package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"syscall"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/fracgpu/fracgpu/api"
	"github.com/fracgpu/fracgpu/internal/proc"
)

// writeHistory adds a thousand leases a day to a state file that no daemon has open.
func writeHistory(b *testing.B, path string, days float64) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		b.Fatal(err)
	}
	defer db.Close()
	const apart = 24 * time.Hour / 1000
	at := time.Now().Add(-time.Duration(1000*days+1) * apart)
	for range int(2 * days) {
		err = errors.Join(err, db.Update(func(tx *bolt.Tx) (err error) {
			history := tx.Bucket([]byte("history"))
			for entry := range 1000 {
				serial, _ := history.NextSequence()
				fields := `"kind":"granted","message":"1g.10gb on GPU 0 (1g.10gb)"`
				if entry%2 == 1 {
					fields = fmt.Sprintf(`"kind":"ended","message":"released","reason":"released","held":{"from":%q,"shares":[{"model":"A100","fraction":0.125,"part":0.125}]}`, at.Format(time.RFC3339))
					at = at.Add(apart)
				}
				key := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(at.UnixMicro())), serial)
				body := fmt.Appendf(nil, `{"time":%q,"lease":"b%05x","owner":{"uid":%d,"name":"u%[3]d"},%s}`, at.Format(time.RFC3339), serial/2, serial/2%50, fields)
				sum := crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, body)
				err = errors.Join(err, history.Put(key, append(binary.BigEndian.AppendUint32(nil, sum), body...)))
			}
			return err
		}))
	}
	if err := errors.Join(err, db.Sync()); err != nil {
		b.Fatal(err)
	}
}

// crowdedHost has every slice leased, and more requests that wait.
type crowdedHost struct {
	*testHost
	b       *testing.B
	granted chan string // the leases that waiters get
}

func (h *crowdedHost) join() {
	go func() {
		if granted, err := h.CreateLease(h.b.Context(), &fracgpuv1.CreateLeaseRequest{Share: "1g.10gb", Wait: true}); err == nil {
			h.granted <- granted.GetLease().GetId()
		}
	}()
}

func (h *crowdedHost) awaitQueue(length int) {
	eventually(h.b, func() error {
		list, err := h.ListLeases(h.b.Context(), &fracgpuv1.ListLeasesRequest{})
		if err == nil && len(list.GetQueue()) != length {
			err = fmt.Errorf("%d wait", len(list.GetQueue()))
		}
		return err
	})
}

// timeOperations returns the median seconds of each operation on a host of that many times the usual size.
func timeOperations(b *testing.B, scale int) map[string]float64 {
	h := &crowdedHost{startHost(b, "--gpus", fmt.Sprint(8*scale, "xA100-80GB")), b, make(chan string)}
	ctx, waiters := b.Context(), 100*scale
	daemon, _ := proc.Find(h.daemonPID())
	if err := daemon.Signal(syscall.SIGKILL); err != nil {
		b.Fatal(err)
	}
	writeHistory(b, h.getenv("FRACGPU_ROOT")+"/var/lib/fracgpu/state.db", 36.5*float64(scale))
	h.run("fracgpu-sim", "inject", "restart-daemon")
	h.leaseAtOnce(b, 56*scale)
	for range waiters {
		h.join()
	}
	h.awaitQueue(waiters)
	id, medians := h.leases()[0].GetId(), map[string]float64{}
	measure := func(name string, rounds int, work func() error, after func()) {
		var took timings
		for range rounds {
			time.Sleep(20 * time.Millisecond)
			if took.add(b, work); after != nil {
				after()
			}
		}
		medians[name] = took.percentile(50)
	}
	measure("handover", 31, func() error { // a release, until the first in line has the slice
		_, err := h.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: id})
		if err == nil {
			id = <-h.granted
		}
		return err
	}, func() { h.join(); h.awaitQueue(waiters) })
	measure("renew", 31, func() error { return errorOf(h.RenewLease(ctx, &fracgpuv1.RenewLeaseRequest{Id: id})) }, nil)
	measure("refusal", 31, func() error {
		if _, err := h.lease("3g.40gb"); api.Reason(err) != "NO_ROOM" {
			return fmt.Errorf("not refused for lack of room: %w", err)
		}
		return nil
	}, nil)
	measure("status", 31, func() error { return errorOf(h.GetStatus(ctx, &fracgpuv1.GetStatusRequest{})) }, nil)
	measure("list", 31, func() error { return errorOf(h.ListLeases(ctx, &fracgpuv1.ListLeasesRequest{})) }, nil)
	measure("scrape", 31, h.scrape, nil)
	measure("history", 31, func() error { return errorOf(h.ListHistory(ctx, &fracgpuv1.ListHistoryRequest{})) }, nil)
	measure("why", 11, func() error { return errorOf(h.ListHistory(ctx, &fracgpuv1.ListHistoryRequest{LeaseId: "b00001"})) }, nil)
	year := &fracgpuv1.GetUsageRequest{Since: timestamppb.New(time.Now().AddDate(-1, 0, 0))}
	measure("usage", 7, func() error { return errorOf(h.GetUsage(ctx, year)) }, nil)
	measure("restart", 7, func() error { return h.command("fracgpu-sim", "inject", "restart-daemon").Run() }, nil)
	return medians
}

func errorOf[Response any](_ Response, err error) error { return err }

// BenchmarkGrowth reports how much longer each operation takes at ten times the usual size. Linear growth would be 10.
func BenchmarkGrowth(b *testing.B) {
	var usual map[string]float64
	b.Run("usual", func(b *testing.B) {
		usual = timeOperations(b, 1)
		for name, seconds := range usual {
			b.ReportMetric(1000*seconds, name+"-ms")
		}
	})
	b.Run("tenfold", func(b *testing.B) {
		for name, seconds := range timeOperations(b, 10) {
			b.ReportMetric(seconds/usual[name], name+"-x")
		}
	})
}
