package e2e

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	"golang.org/x/net/websocket"

	"github.com/fracgpu/fracgpu/internal/testneed"
)

// startPage returns the address that `fracgpuctl web` prints.
func startPage(t *testing.T, command *exec.Cmd) string {
	output, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = command.Process.Signal(syscall.SIGTERM), command.Wait() })
	url, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(url)
}

// browser is one tab of a Chromium that can reach only loopback.
type browser struct {
	t   *testing.T
	tab *websocket.Conn
}

func openBrowser(t *testing.T, url string) *browser {
	profile, port := t.TempDir(), reservePort(t)
	chromium := exec.Command(testneed.Program(t, "chromium"), "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+profile, "--remote-allow-origins=http://localhost",
		fmt.Sprint("--remote-debugging-port=", port.Number), url)
	chromium.Env, chromium.SysProcAttr = append(os.Environ(), "HOME="+profile), &syscall.SysProcAttr{Setpgid: true}
	if err := chromium.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _ = syscall.Kill(-chromium.Process.Pid, syscall.SIGKILL), chromium.Wait()
		eventually(t, func() error { return os.RemoveAll(profile) })
	})
	b := &browser{t: t}
	eventually(t, func() (err error) {
		_, list := fetch("http://"+port.Address()+"/json/list", nil)
		var targets []struct{ Type, WebSocketDebuggerURL string }
		_ = json.Unmarshal([]byte(list), &targets)
		for _, target := range targets {
			if target.Type == "page" {
				b.tab, err = websocket.Dial(target.WebSocketDebuggerURL, "", "http://localhost")
				return err
			}
		}
		return fmt.Errorf("no tab is among %s", list)
	})
	return b
}

func (b *browser) call(method string, parameters map[string]any) string {
	var answer struct {
		Result struct{ Result struct{ Value any } }
	}
	if err := cmp.Or(websocket.JSON.Send(b.tab, map[string]any{"id": 1, "method": method, "params": parameters}), websocket.JSON.Receive(b.tab, &answer)); err != nil {
		b.t.Fatal(err)
	}
	return fmt.Sprint(answer.Result.Result.Value)
}

func (b *browser) await(expression, pattern string) {
	b.t.Helper()
	eventually(b.t, func() error {
		if value := b.call("Runtime.evaluate", map[string]any{"expression": expression}); !regexp.MustCompile(pattern).MatchString(value) {
			return fmt.Errorf("%s has no %s: %s", expression, pattern, value)
		}
		return nil
	})
}

func fetch(url string, change func(*http.Request)) (status int, body string) {
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

func TestTheOpenPageFollowsALab(t *testing.T) {
	t.Parallel()
	l := startLab(t, "1xA100-80GB", "1xA100-80GB", "1xL4")
	l.hosts["gpu1"].run("fracgpuctl", "lease", "whole", "--name", `<img src=x onerror="document.title='run'">`)
	web := l.command("exec fracgpuctl web --listen 0")
	b := openBrowser(t, startPage(t, web))
	const text = "document.body.innerText"
	b.await(text, `(?s)^3 GPUs on 4 hosts\s+⚠ dead: does not answer.*<img src=x onerror`)
	b.await("document.images.length + document.title", "^03 GPUs")
	b.await(`document.title = "0 GPUs"`, "0 GPUs") // as when the page has loaded before any host has answered

	run := l.command("exec fracgpuctl --host any run 3g.40gb --name train -- fracgpu-sim work --memory 20GiB")
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	l.hosts["gpu2"].awaitCounts(1, 1)
	granted := time.Now()
	b.await(text, `(?s)gpu2 .*root train\s+3g.40gb\s+20 of 39GiB.*gpu3 `)
	t.Log("the page has shown the lease after", time.Since(granted))
	b.await("document.title", "^3 GPUs")
	// The instance is half of the bar, and the L4's bar is as much shorter as its memory is less.
	b.await(`{const width = (query, i) => document.querySelectorAll(query)[i].offsetWidth
		;[width(".bar .leased", 1), width(".bar", 2)].map(part => (part / width(".bar", 1)).toFixed(2)).join()}`, `^0\.50,0\.28$`)
	_, _ = run.Process.Signal(syscall.SIGTERM), run.Wait()

	l.hosts["gpu3"].run("fracgpu-sim", "inject", "kill-daemon")
	b.await(text, `(?s)gpu3: does not answer.*as it was at`)
	l.hosts["gpu3"].run("fracgpu-sim", "inject", "restart-daemon")
	b.await(`document.querySelectorAll(".stale").length`, "^1$")
	for _, width := range []int{340, 3840} {
		b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false})
		b.await("document.documentElement.scrollWidth <= innerWidth", "true")
	}
	b.await(`performance.getEntriesByType("resource").every(entry => entry.name.startsWith(location.href))`, "true")
	_ = web.Process.Signal(syscall.SIGTERM)
	b.await(text, "has lost its server")
}

func TestThePageAnswersOnlyToItsNameAndItsTokenOrAPassword(t *testing.T) {
	t.Parallel()
	h := startHost(t, "--gpus", "1xL4")
	key := h.mustLease("1GiB").GetEnv()["FRACGPU_LEASE_KEY"]
	url := startPage(t, h.command("fracgpuctl", "web", "--listen", "0", "--local"))
	if status, page := fetch(url, nil); status != http.StatusOK || !strings.Contains(page, "L4") || strings.Contains(page+h.run("sh", "-c", "fracgpuctl snapshots | head -1"), key) {
		t.Errorf("%d: %s", status, page)
	}
	root := regexp.MustCompile(`\w+/$`).ReplaceAllString(url, "")
	for address, change := range map[string]func(*http.Request){
		root: nil, root + "main": nil, root + "page.css": nil, root + "wrong/": nil, root + "/main": nil,
		url:          func(r *http.Request) { r.Host = "rebound.example" },
		url + "main": func(r *http.Request) { r.Method = http.MethodPost },
	} {
		if status, page := fetch(address, change); status < http.StatusForbidden || strings.Contains(page, "L4") {
			t.Errorf("%s gives %d: %s", address, status, page)
		}
	}

	config := t.TempDir() + "/web.yaml"
	writeFile(t, config, "{}")
	if said, err := h.command("unshare", "--map-root-user", "--net", "fracgpuctl", "web", "--listen", "0.0.0.0:0", "--web-config", config).CombinedOutput(); !strings.Contains(string(said), "basic_auth_users") {
		t.Errorf("%v: %s", err, said)
	}
	hash, _ := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	writeFile(t, config, fmt.Sprintf("basic_auth_users: {wall: '%s'}", hash))
	url = startPage(t, h.command("fracgpuctl", "web", "--listen", "0", "--local", "--web-config", config))
	for _, try := range []struct {
		password, file string
		status         int
	}{{"wrong", "", http.StatusUnauthorized}, {"secret", "", http.StatusOK}, {"secret", "{}", http.StatusForbidden}} {
		if try.file != "" {
			writeFile(t, config, try.file)
		}
		if status, _ := fetch(url, func(r *http.Request) { r.SetBasicAuth("wall", try.password) }); status != try.status {
			t.Errorf("%+v gives %d", try, status)
		}
	}
}

func TestAHundredViewersCostOneConnection(t *testing.T) {
	t.Parallel()
	h, dir := startHost(t, "--gpus", "1xL4"), t.TempDir()
	writeFile(t, dir+"/ssh", "#!/bin/sh\necho >>"+dir+`/calls; while [ $# -gt 1 ]; do shift; done; exec sh -c "$1"`)
	url := startPage(t, h.command("env", "PATH="+dir+":"+h.getenv("PATH"), "FRACGPU_HOSTS=gpu1", "fracgpuctl", "web", "--listen", "0"))
	var viewers sync.WaitGroup
	for range 100 {
		viewers.Go(func() {
			err := retry(func() error {
				_, page := fetch(url+"main", nil)
				return matchJSON(page, "-", "L4")
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	viewers.Wait()
	if calls := h.run("cat", dir+"/calls"); calls != "\n" {
		t.Errorf("there were %d", len(calls))
	}
}

func TestTheDemosLabIsBusy(t *testing.T) {
	t.Parallel()
	if said, err := exec.Command("../scripts/demo-lab.sh", "fracgpuctl", "hosts", "3g.40gb").CombinedOutput(); err != nil || !strings.Contains(string(said), "fits now on gpu2\n") {
		t.Errorf("%v\n%s", err, said)
	}
}
