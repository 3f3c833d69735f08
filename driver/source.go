package driver

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/fracgpu/fracgpu/internal/vgpu"
)

// installerFile is one .run file that can be had.
type installerFile struct {
	Location string // an https URL or a local path
	Release  vgpu.Version
	Version  vgpu.Version
	Size     int64 // 0 when unknown
	ETag     string
	SHA256   string
}

func (in installerFile) local() bool { return strings.HasPrefix(in.Location, "/") }

// blockedError is something that only the operator can mend. Trying again unchanged is of no use.
type blockedError struct {
	message string
	reboot  bool
}

func (e blockedError) Error() string { return e.message }

func blocked(format string, args ...any) error {
	return blockedError{message: fmt.Sprintf(format, args...)}
}

var (
	machineName    = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	keyPattern     = regexp.MustCompile(`(?:^|/)grid-(\d+\.\d+)/NVIDIA-Linux-` + machineName + `-([\d.]+)-grid[\w-]*\.run$`)
	versionInName  = regexp.MustCompile(`-(\d{3}\.\d+(?:\.\d+)?)`)
	errNotVerified = errors.New("a redirect away from https is not followed")
)

// newClient verifies TLS, and never leaves it.
func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = 30 * time.Second
	transport.DisableCompression = true
	return &http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Scheme != "https" || len(via) > 10 {
			return errNotVerified
		}
		return nil
	}}
}

// choose finds the installer that the settings ask for.
func choose(ctx context.Context, client *http.Client, settings Settings, hardware vgpu.Hardware) (installerFile, error) {
	single := installerFile{Location: settings.Source, SHA256: settings.SHA256}
	if parts := versionInName.FindStringSubmatch(path.Base(settings.Source)); parts != nil {
		single.Version = vgpu.Version(parts[1])
	}
	if single.local() {
		return single, nil
	}
	if err := checkTerms(settings.Source, hardware); err != nil {
		return installerFile{}, err
	}
	source, _ := url.Parse(settings.Source)
	if source.Scheme == "https" {
		return single, nil
	}
	bucket, prefix := "https://"+source.Host+".s3.amazonaws.com", strings.TrimPrefix(source.Path, "/")
	if settings.Endpoint != "" {
		bucket = strings.TrimSuffix(settings.Endpoint, "/") + "/" + source.Host
	}
	if strings.HasSuffix(prefix, ".run") {
		single.Location = objectURL(bucket, prefix)
		return single, nil
	}
	acceptable, wanted, err := releaseFilter(settings, hardware, source.Host == vgpu.AWSBucket)
	if err != nil {
		return installerFile{}, err
	}
	all, err := list(ctx, client, bucket, prefix)
	if err != nil {
		return installerFile{}, err
	}
	all = slices.DeleteFunc(all, func(in installerFile) bool { return !acceptable(in) })
	if len(all) == 0 {
		return installerFile{}, blocked("%s has no driver of %s; check driver.version and driver.supported", settings.Source, wanted)
	}
	newest := slices.MaxFunc(all, func(a, b installerFile) int {
		return cmp.Or(a.Release.Compare(b.Release), a.Version.Compare(b.Version))
	})
	newest.SHA256 = settings.SHA256
	return newest, checkTerms(newest.Location, hardware)
}

// checkTerms keeps AWS's build on AWS, as its terms demand.
func checkTerms(location string, hardware vgpu.Hardware) error {
	if hardware.Cloud != "aws" && (strings.Contains(location, vgpu.AWSBucket) || strings.Contains(location, "-grid-aws")) {
		return blocked("AWS's build of the GRID driver may be used on AWS only; set driver.source and driver.sha256 to your provider's guest driver")
	}
	return nil
}

func releaseFilter(settings Settings, hardware vgpu.Hardware, fromAWS bool) (acceptable func(installerFile) bool, wanted string, err error) {
	family, _, _ := strings.Cut(hardware.InstanceType, ".")
	span, limited := settings.Releases(family)
	switch pin := settings.Version; {
	case pin != "":
		return func(in installerFile) bool { return in.Release == pin || in.Version == pin }, "version " + string(pin), nil
	case limited:
		return func(in installerFile) bool {
				return in.Release.Compare(span.Min) >= 0 && in.Release.Compare(span.Max) <= 0
			},
			fmt.Sprintf("GRID %s to %s", span.Min, span.Max), nil
	case fromAWS:
		return nil, "", blocked("the GRID releases that %s supports are not known; set driver.version, or add it to driver.supported", hardware.InstanceType)
	}
	return func(installerFile) bool { return true }, "any release, under a key such as grid-19.5/NVIDIA-Linux-...-grid.run", nil
}

func objectURL(bucket, key string) string { return bucket + (&url.URL{Path: "/" + key}).EscapedPath() }

type listing struct {
	IsTruncated           bool
	NextContinuationToken string
	Contents              []struct {
		Key, ETag string
		Size      int64
	}
}

// list pages through ListObjectsV2, without credentials. The keys under latest/ name no release, and are left out.
func list(ctx context.Context, client *http.Client, bucket, prefix string) ([]installerFile, error) {
	const maxPages, maxPageBytes = 1000, 8 << 20
	var installers []installerFile
	query := url.Values{"list-type": {"2"}, "prefix": {prefix}}
	for range maxPages {
		var page listing
		err := withRetries(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			response, err := request(ctx, client, http.MethodGet, bucket+"/?"+query.Encode(), nil)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			page, err = parseListing(io.LimitReader(response.Body, maxPageBytes))
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", bucket, err)
		}
		installers = append(installers, page.installers(bucket)...)
		if !page.IsTruncated {
			return installers, nil
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
	return nil, fmt.Errorf("%s lists more than %d pages", bucket, maxPages)
}

func parseListing(body io.Reader) (page listing, err error) {
	err = xml.NewDecoder(body).Decode(&page)
	return page, err
}

func (page listing) installers(bucket string) []installerFile {
	var installers []installerFile
	for _, object := range page.Contents {
		if parts := keyPattern.FindStringSubmatch(object.Key); parts != nil {
			installers = append(installers, installerFile{
				Location: objectURL(bucket, object.Key), Release: vgpu.Version(parts[1]), Version: vgpu.Version(parts[2]),
				Size: object.Size, ETag: strings.Trim(object.ETag, `"`),
			})
		}
	}
	return installers
}
