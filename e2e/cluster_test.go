//go:build cluster

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
)

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// TestKubeScheduler needs etcd, kube-apiserver, kube-scheduler, kubectl and helm on PATH, which `make test-kube` sees to.
func TestKubeScheduler(t *testing.T) {
	h, dir := startHost(t), t.TempDir()
	k := h.startKubelet("offers: [{share: 1g.10gb}]", "")
	k.startAdapter()

	store, port := "http://127.0.0.1:"+freePort(t), freePort(t)
	h.env = append(h.env, "KUBECONFIG="+dir+"/kubeconfig", "HOME="+dir)
	h.run("sh", "-ec", `cd "$0"; openssl genrsa -out key 2048; echo secret,admin,1,system:masters >tokens
		kubectl config set-cluster test --server "https://127.0.0.1:$1" --insecure-skip-tls-verify
		kubectl config set-credentials admin --token secret
		kubectl config set-context test --cluster test --user admin; kubectl config use-context test`, dir, port)
	serve := func(args ...string) {
		server := h.command(args...)
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	}
	serve("etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", store, "--advertise-client-urls", store, "--listen-peer-urls", "http://127.0.0.1:"+freePort(t))
	serve("kube-apiserver", "--etcd-servers", store, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--secure-port", port, "--cert-dir", dir, "--token-auth-file", dir+"/tokens", "--service-cluster-ip-range", "10.0.0.0/24",
		"--service-account-issuer", "test", "--service-account-key-file", dir+"/key", "--service-account-signing-key-file", dir+"/key",
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition")
	for range 3 { // a cold start can outlast one wait
		if retry(h.commandSucceeds("kubectl", "get", "--raw", "/readyz")) == nil {
			break
		}
	}
	serve("kube-scheduler", "--kubeconfig", dir+"/kubeconfig", "--secure-port", "0", "--leader-elect=false")

	h.run("helm", "install", "gpus", "../packaging/kubernetes/chart", "--set-json", `nvidiaConfig={"flags": {"migStrategy": "mixed"}}`)
	h.awaitOutput("migStrategy: mixed", "kubectl", "get", "daemonset/gpus", "configmap/gpus", "-o", "yaml")

	room := map[string]string{"cpu": "8", "memory": "32Gi", "pods": "110"}
	for resource, count := range k.awaitOffer("nvidia.com/mig-1g.10gb:7") {
		room[resource] = fmt.Sprint(count)
	}
	capacity, _ := json.Marshal(room)
	objects := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-node"}, "status": {"capacity": %s, "allocatable": %[1]s}}`, capacity)
	for i := range 8 {
		objects += fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job%d"}, "spec": {"containers": [
			{"name": "main", "image": "job", "resources": {"limits": {"nvidia.com/mig-1g.10gb": 1}}}]}}`, i)
	}
	create := h.command("kubectl", "create", "-f", "-")
	create.Stdin = strings.NewReader(objects)
	if said, err := create.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	eventually(t, func() error {
		pods := h.run("kubectl", "get", "pods", "-o", `jsonpath={range .items[*]}{.spec.nodeName} {.status.conditions[*].message}{"\n"}{end}`)
		if strings.Count(pods, "gpu-node") != 7 || strings.Count(pods, "Insufficient nvidia.com/mig-1g.10gb") != 1 {
			return fmt.Errorf("the pods are:\n%s", pods)
		}
		return nil
	})
}

func (h *testHost) commandSucceeds(args ...string) func() error {
	return func() error { return h.command(args...).Run() }
}
