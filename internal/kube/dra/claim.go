package dra

import (
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// requestPrefix starts the request id of each lease, by which a new driver finds the old one's again. The driver stores nothing else.
const requestPrefix = "dra/"

// claim is a ResourceClaim with what the scheduler has given it on this node.
type claim struct {
	*resourceapi.ResourceClaim
	shares []claimedShare
}

// claimedShare is one device of a claim, or one share of a soft device. It gets one lease.
type claimedShare struct {
	resourceapi.DeviceRequestAllocationResult
	requestID string
}

func newClaim(object *resourceapi.ResourceClaim, node string) claim {
	c := claim{ResourceClaim: object}
	if object.Status.Allocation == nil {
		return c
	}
	for _, result := range object.Status.Allocation.Devices.Results {
		if result.Driver != driverName || result.Pool != node {
			continue
		}
		requestID := requestPrefix + string(object.UID) + "/" + result.Device
		if result.ShareID != nil {
			requestID += "/" + string(*result.ShareID)
		}
		c.shares = append(c.shares, claimedShare{result, requestID})
	}
	return c
}

// claimOfRequest returns the claim that a request id was made for.
func claimOfRequest(requestID string) (uid types.UID, isOurs bool) {
	rest, isOurs := strings.CutPrefix(requestID, requestPrefix)
	first, _, _ := strings.Cut(rest, "/")
	return types.UID(first), isOurs
}

// memoryMiB is 0 except for a soft share.
func (s claimedShare) memoryMiB() int {
	memory := s.ConsumedCapacity[memoryCapacity]
	return int(memory.Value() >> 20)
}

// isOurs reports whether the status is of one of the claim's devices on this node.
func (c claim) isOurs(status resourceapi.AllocatedDeviceStatus) bool {
	return status.Driver == driverName && status.Pool == c.shares[0].Pool
}

func (c claim) hasCondition(condition string) bool {
	return slices.ContainsFunc(c.Status.Devices, func(status resourceapi.AllocatedDeviceStatus) bool {
		return c.isOurs(status) && meta.IsStatusConditionTrue(status.Conditions, condition)
	})
}

// isForOnePod reports whether Kubernetes made the claim for a pod, from a template or an extended resource. No other pod will use it.
func (c claim) isForOnePod() bool {
	owner := metav1.GetControllerOf(c)
	return owner != nil && owner.Kind == "Pod"
}

func (c claim) hasVerdict() bool {
	return c.hasCondition(leasedCondition) || c.hasCondition(refusedCondition)
}
