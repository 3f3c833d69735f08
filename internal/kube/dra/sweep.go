package dra

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
	"github.com/fracgpu/fracgpu/internal/kube"
)

// leases returns the driver's leases that have not ended.
func (d *driver) leases(ctx context.Context) ([]*fracgpuv1.Lease, error) {
	list, err := d.daemon.ListLeases(ctx, &fracgpuv1.ListLeasesRequest{Mine: true})
	var leases []*fracgpuv1.Lease
	for _, lease := range list.GetLeases() {
		if _, isOurs := claimOfRequest(lease.GetRequestId()); isOurs && lease.GetEndReason() == "" {
			leases = append(leases, lease)
		}
	}
	return leases, err
}

// sweep releases the leases that no claim has any more, and labels the others with their containers.
// It returns the claims that it went by, and their leases by device.
func (d *driver) sweep(ctx context.Context) ([]claim, map[string]*fracgpuv1.Lease, error) {
	// A prepare may take long. The sweep can wait for the next round, but binding and publishing cannot.
	maySweep := d.sweeping.TryLock()
	if maySweep {
		defer d.sweeping.Unlock()
	}
	// The leases are read first, so that the claim of each is among the claims unless it has gone.
	leases, err := d.leases(ctx)
	claims := d.claims()
	if err != nil {
		return claims, nil, err
	}
	devices := map[string]string{}
	for _, c := range claims {
		for _, s := range c.shares {
			devices[s.requestID] = s.Device
		}
	}
	users, kubeletErr := d.users(ctx, claims)
	errs := []error{kubeletErr}
	byDevice := map[string]*fracgpuv1.Lease{}
	for _, lease := range leases {
		device, isClaimed := devices[lease.GetRequestId()]
		if isClaimed {
			byDevice[device] = lease
		}
		user := users.byRequest[lease.GetRequestId()]
		isPrepared := lease.GetContainer() != nil
		// A pod that is deleted by force loses its claim while it still runs. Its lease normally waits for the kubelet to unprepare it.
		mayBeInUse := isPrepared && (kubeletErr != nil || len(lease.GetProcesses()) > 0 || users.hasPod(lease.GetContainer()))
		switch {
		case !maySweep:
		case !isClaimed && !mayBeInUse:
			_, err := d.daemon.ReleaseLease(ctx, &fracgpuv1.ReleaseLeaseRequest{Id: lease.GetId()})
			errs = append(errs, err)
		case isPrepared && user != nil && !proto.Equal(user, lease.GetContainer()):
			_, err := d.daemon.LabelLease(ctx, &fracgpuv1.LabelLeaseRequest{Id: lease.GetId(), Container: user})
			errs = append(errs, err)
		}
	}
	return claims, byDevice, errors.Join(errs...)
}

// users is what the kubelet says of its pods.
type users struct {
	pods      map[[2]string]bool // by namespace and name
	byRequest map[string]*fracgpuv1.Container
}

func (u users) hasPod(c *fracgpuv1.Container) bool {
	return u.pods[[2]string{c.GetNamespace(), c.GetPod()}]
}

func (d *driver) users(ctx context.Context, claims []claim) (users, error) {
	pods, err := kube.ListPods(ctx, d.PodResources)
	found := users{pods: map[[2]string]bool{}, byRequest: map[string]*fracgpuv1.Container{}}
	type claimedDevice struct{ namespace, claim, device string }
	containers := map[claimedDevice]*fracgpuv1.Container{}
	for _, pod := range pods {
		found.pods[[2]string{pod.GetNamespace(), pod.GetName()}] = true
		for _, container := range pod.GetContainers() {
			for _, claimed := range container.GetDynamicResources() {
				for _, device := range claimed.GetClaimResources() {
					key := claimedDevice{claimed.GetClaimNamespace(), claimed.GetClaimName(), device.GetDeviceName()}
					user := &fracgpuv1.Container{Namespace: pod.GetNamespace(), Pod: pod.GetName(), Name: container.GetName()}
					containers[key] = inCommon(containers[key], user)
				}
			}
		}
	}
	for _, c := range claims {
		for _, s := range c.shares {
			found.byRequest[s.requestID] = containers[claimedDevice{c.Namespace, c.Name, s.Device}]
		}
	}
	return found, err
}

// inCommon names only as much as holds for both users of a share. The first may be nil.
func inCommon(first, second *fracgpuv1.Container) *fracgpuv1.Container {
	switch {
	case first == nil || proto.Equal(first, second):
		return second
	case first.GetPod() == second.GetPod():
		return &fracgpuv1.Container{Namespace: first.GetNamespace(), Pod: first.GetPod()}
	default:
		return &fracgpuv1.Container{Namespace: first.GetNamespace()}
	}
}
