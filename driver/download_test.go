package driver

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func content(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func trusting(server *httptest.Server) *http.Client {
	client := newClient()
	client.Transport.(*http.Transport).TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	return client
}

func TestDownloads(t *testing.T) {
	data := content(1 << 20)
	whole := func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
	begin := func(w http.ResponseWriter) {
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:300_000])
		w.(http.Flusher).Flush()
	}
	resumed := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") != "bytes=300000-" {
			http.Error(w, "not resumed", http.StatusBadRequest)
		} else {
			whole(w, r)
		}
	}
	answer := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
	}
	cut := func(w http.ResponseWriter, _ *http.Request) { begin(w) }
	for name, c := range map[string]struct {
		first, later http.HandlerFunc
		failure      string
	}{
		"cut":            {cut, resumed, ""},
		"cut, no ranges": {cut, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }, ""},
		"stalled":        {func(w http.ResponseWriter, r *http.Request) { begin(w); <-r.Context().Done() }, resumed, ""},
		"busy":           {answer(http.StatusServiceUnavailable), whole, ""},
		"refused":        {answer(http.StatusForbidden), whole, "403 Forbidden"},
		"corrupt":        {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(append([]byte("x"), data[1:]...)) }, nil, "was not run"},
		"downgraded": {func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusFound)
		}, nil, "away from https"},
	} {
		for _, in := range []installerFile{{SHA256: fmt.Sprintf("%x", sha256.Sum256(data))}, {Size: int64(len(data)), ETag: fmt.Sprintf("%x", md5.Sum(data))}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				var calls atomic.Int32
				server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if calls.Add(1) == 1 {
						c.first(w, r)
					} else {
						c.later(w, r)
					}
				}))
				defer server.Close()
				f := fetcher{client: trusting(server), dir: t.TempDir(), stall: 2 * time.Second, progress: func(int64, int64) {}}
				in.Location = server.URL + "/driver.run"
				path, err := f.fetch(t.Context(), in)
				got, _ := os.ReadFile(path)
				if c.failure == "" && (err != nil || !bytes.Equal(got, data)) {
					t.Errorf("got %d bytes, %v", len(got), err)
				} else if c.failure != "" && (err == nil || !strings.Contains(err.Error(), c.failure) || path != "") {
					t.Errorf("got %q, %v; want %s", path, err, c.failure)
				}
			})
		}
	}
}

func TestAnUntrustedServerIsRefused(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	f := fetcher{client: newClient(), dir: t.TempDir(), stall: time.Minute}
	if _, err := f.fetch(t.Context(), installerFile{Location: server.URL}); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %v", err)
	}
}

func TestFractions(t *testing.T) {
	settings := Settings{Parents: map[string]int{"x9": 32}}
	for name, want := range map[string]float64{
		"NVIDIA L4-3Q": 0.125, "NVIDIA L4-6Q": 0.25, "NVIDIA L4-12Q": 0.5, "NVIDIA A10-4Q": 1.0 / 6, "NVIDIA A16-8Q": 0.5,
		"GRID T4-4C": 0.25, "NVIDIA L40S-12Q": 0.25, "NVIDIA X9-8Q": 0.25, "NVIDIA Z1-8Q": 0, "NVIDIA L4": 0, "GRID A100D-3-40C": 0,
	} {
		if got, _ := settings.Fraction(name); got != want {
			t.Errorf("%s is %v of a card", name, got)
		}
	}
}

func FuzzListing(f *testing.F) {
	f.Add(`<ListBucketResult><Contents><Key>a/grid-19.5/NVIDIA-Linux-x86_64-580.1-grid-aws.run</Key><Size>1</Size></Contents></ListBucketResult>`)
	f.Fuzz(func(t *testing.T, text string) {
		page, _ := parseListing(strings.NewReader(text))
		for _, in := range page.installers("https://bucket") {
			if !strings.HasPrefix(in.Location, "https://bucket/") || strings.ContainsAny(in.Location, "?# ") {
				t.Fatalf("a key leads to %q", in.Location)
			}
		}
	})
}
