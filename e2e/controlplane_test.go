//go:build cluster

package e2e

import (
	"fmt"
	"os"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// controlPlane is a real API server, scheduler and controller manager. `make test-kube` puts them on PATH.
type controlPlane struct {
	*kubernetes.Clientset
	h         *testHost
	dir, port string
}

// serviceAddress is where a pod finds the API server.
const serviceAddress = "10.0.2.97"

func (h *testHost) startControlPlane() *controlPlane {
	t := h.t
	c := &controlPlane{h: h, dir: t.TempDir(), port: fmt.Sprint(reservePort(t).Number)}
	dir := c.dir
	store := "http://" + reservePort(t).Address()
	h.env = append(h.env, "KUBECONFIG="+dir+"/kubeconfig", "HOME="+dir)
	h.run("sh", "-ec", `cd "$0"; echo secret,admin,1,system:masters >tokens
		openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext "subjectAltName=IP:127.0.0.1,IP:$2"
		kubectl config set-cluster test --server "https://127.0.0.1:$1" --certificate-authority cert --embed-certs
		kubectl config set-credentials admin --token secret
		kubectl config set-context test --cluster test --user admin; kubectl config use-context test`, dir, c.port, serviceAddress)
	c.serve("etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", store, "--advertise-client-urls", store, "--listen-peer-urls", "http://"+reservePort(t).Address())
	c.serve("kube-apiserver", "--etcd-servers", store, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--secure-port", c.port, "--tls-cert-file", dir+"/cert", "--tls-private-key-file", dir+"/key", "--token-auth-file", dir+"/tokens",
		"--service-cluster-ip-range", "10.0.2.96/28", "--authorization-mode", "RBAC", "--allow-privileged", "--disable-admission-plugins", "TaintNodesByCondition",
		"--service-account-issuer", "test", "--service-account-key-file", dir+"/key", "--service-account-signing-key-file", dir+"/key")
	for range 3 { // a cold start can outlast one wait
		if retry(h.commandSucceeds("kubectl", "get", "--raw", "/readyz")) == nil {
			break
		}
	}
	client := []string{"--kubeconfig", dir + "/kubeconfig", "--secure-port", "0", "--leader-elect=false"}
	c.serve("kube-scheduler", client...)
	c.serve("kube-controller-manager", append(client, "--root-ca-file", dir+"/cert", "--controllers",
		"resourceclaim-controller,garbage-collector-controller,daemonset-controller,job-controller,serviceaccount-controller,root-ca-certificate-publisher-controller")...)
	h.awaitOutput("default +[0-9]", "kubectl", "get", "serviceaccounts")
	config, err := clientcmd.BuildConfigFromFlags("", dir+"/kubeconfig")
	if err != nil {
		t.Fatal(err)
	}
	config.QPS = -1
	c.Clientset = kubernetes.NewForConfigOrDie(config)
	return c
}

// serve runs a server until the test ends, and shows the end of its log if that has failed.
func (c *controlPlane) serve(program string, args ...string) (kill func()) {
	t := c.h.t
	log, err := os.CreateTemp(c.dir, program)
	if err != nil {
		t.Fatal(err)
	}
	server := c.h.command(append([]string{program}, args...)...)
	server.Stderr = log
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() { _, _ = server.Process.Kill(), server.Wait() }
	t.Cleanup(func() {
		kill()
		log.Close()
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s:\n%s", program, said[max(0, len(said)-2500):])
		}
	})
	return kill
}

func (c *controlPlane) create(objects string) {
	c.h.t.Helper()
	create := c.h.command("kubectl", "create", "-f", "-")
	create.Stdin = strings.NewReader(objects)
	if said, err := create.CombinedOutput(); err != nil {
		c.h.t.Fatalf("%v: %s", err, said)
	}
}

func (c *controlPlane) createNode(node string, resources map[string]int) {
	room := `"cpu": "8", "memory": "32Gi", "pods": "110"`
	for name, count := range resources {
		room += fmt.Sprintf(`, %q: "%d"`, name, count)
	}
	c.create(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}, "status": {"capacity": {%s}, "allocatable": {%[2]s}}}`, node, room))
}

// podAsking is a manifest as it would be written for NVIDIA's device plugin.
func podAsking(name, resource string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "spec": {"containers": [
		{"name": "main", "image": "job", "resources": {"limits": {%q: 1}}}]}}`, name, resource)
}

func (h *testHost) commandSucceeds(args ...string) func() error {
	return func() error { return h.command(args...).Run() }
}
