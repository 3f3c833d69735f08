package kube

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// requestPrefix starts the request id of each lease, by which a new adapter finds the old one's again.
const requestPrefix = "kube/"

// held is a slot with its lease.
type held struct {
	slot
	lease *fracgpuv1.Lease
}

func (h held) healthy() bool {
	return h.lease.GetState() == "active" && h.lease.GetDevices()[0].GetHealthy() && !h.card.GetDrained()
}

// holder keeps a lease for each slot of the plan.
type holder struct {
	daemon       *api.Client
	plan         plan
	podResources string
}

// sync returns what is held, which is nil when the daemon could not say, and the first thing that went wrong.
func (h *holder) sync(ctx context.Context) ([]held, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	status, err := h.daemon.GetStatus(ctx, &fracgpuv1.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	list, err := h.daemon.ListLeases(ctx, &fracgpuv1.ListLeasesRequest{Mine: true})
	if err != nil {
		return nil, err
	}
	leases := map[string]*fracgpuv1.Lease{}
	for _, lease := range list.GetLeases() {
		if id, ours := strings.CutPrefix(lease.GetRequestId(), requestPrefix); ours && lease.GetEndReason() == "" {
			leases[id] = lease
		}
	}
	users, problem := h.users(ctx)
	for id, lease := range leases {
		if users != nil && !proto.Equal(lease.GetContainer(), users[id]) {
			_, err := h.daemon.LabelLease(ctx, &fracgpuv1.LabelLeaseRequest{Id: lease.GetId(), Container: users[id]})
			problem = cmp.Or(problem, err)
		}
	}

	shares, refused := []held{}, map[string]bool{}
	for _, s := range h.plan.slots(status.GetGpus()) {
		lease, kind := leases[s.id], s.card.GetUuid()+s.share
		delete(leases, s.id)
		if lease == nil && !refused[kind] {
			lease, err = h.take(ctx, s)
			refused[kind] = err != nil
			problem = cmp.Or(problem, err)
		}
		if lease != nil {
			shares = append(shares, held{s, lease})
		}
	}
	// What the plan no longer has is given back, but only when the kubelet says that no pod has it.
	for id, lease := range leases {
		if _, inUse := users[id]; users != nil && !inUse && len(lease.GetProcesses()) == 0 {
			_, err := h.daemon.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()})
			problem = cmp.Or(problem, err)
		}
	}
	return shares, problem
}

// take tries a dry run first, which keeps a share that stays out of reach from filling the history with refusals.
func (h *holder) take(ctx context.Context, s slot) (*fracgpuv1.Lease, error) {
	request := &fracgpuv1.CreateLeaseRequest{
		Share: s.share, Isolation: s.isolation, Gpu: s.card.GetUuid(), Name: "kubernetes", Class: "cluster", NoExpiry: true,
		RequestId: requestPrefix + s.id, DryRun: len(s.card.GetProfiles()) > 0 || s.card.GetPath() != "mig",
	}
	granted, err := h.daemon.CreateLease(ctx, request)
	if err == nil && request.GetDryRun() {
		request.DryRun = false
		granted, err = h.daemon.CreateLease(ctx, request)
	}
	if err != nil {
		return nil, fmt.Errorf("leasing %s on GPU %d: %w", s.share, s.card.GetIndex(), err)
	}
	return granted.GetLease(), nil
}

func dialUnix(path string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix:"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// users returns the container of each slot that is in use, or nil when the kubelet does not say.
// A slot whose replicas are in use is listed with no container, since it may have several.
func (h *holder) users(ctx context.Context) (map[string]*fracgpuv1.Container, error) {
	conn, err := dialUnix(h.podResources)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list, err := podresources.NewPodResourcesListerClient(conn).List(ctx, &podresources.ListPodResourcesRequest{}, grpc.MaxCallRecvMsgSize(16<<20))
	if err != nil {
		return nil, fmt.Errorf("asking the kubelet for its pods: %w", err)
	}
	users := map[string]*fracgpuv1.Container{}
	for _, pod := range list.GetPodResources() {
		for _, container := range pod.GetContainers() {
			for _, devices := range container.GetDevices() {
				for _, deviceID := range devices.GetDeviceIds() {
					id, isReplica := slotOf(deviceID)
					users[id] = nil
					if !isReplica {
						users[id] = &fracgpuv1.Container{Namespace: pod.GetNamespace(), Pod: pod.GetName(), Name: container.GetName()}
					}
				}
			}
		}
	}
	return users, nil
}
