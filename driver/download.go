package driver

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	maxInstallerBytes = 4 << 30
	attempts          = 5
)

// statusError is an HTTP answer that is not the file.
type statusError int

func (e statusError) Error() string {
	return fmt.Sprintf("the server answers %d %s", int(e), http.StatusText(int(e)))
}

func request(ctx context.Context, client *http.Client, method, url string, header http.Header) (*http.Response, error) {
	outgoing, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	if header != nil {
		outgoing.Header = header
	}
	response, err := client.Do(outgoing)
	if err == nil && response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, statusError(response.StatusCode)
	}
	return response, err
}

// withRetries tries again after a failure that may pass.
func withRetries(ctx context.Context, try func() error) error {
	for attempt, pause := 1, 250*time.Millisecond; ; attempt, pause = attempt+1, 2*pause {
		err := try()
		var status statusError
		var untrusted *tls.CertificateVerificationError
		lasting := errors.As(err, &untrusted) || errors.Is(err, errNotVerified) ||
			(errors.As(err, &status) && status < http.StatusInternalServerError && status != http.StatusTooManyRequests)
		if err == nil || lasting || attempt == attempts {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// fetcher brings installers into a folder that only root can write.
type fetcher struct {
	client   *http.Client
	dir      string
	stall    time.Duration // how long a transfer may stand still
	progress func(done, total int64)
}

// fetch returns the path of a verified copy. What it has so far survives an error, and a copy that fails verification does not.
func (f fetcher) fetch(ctx context.Context, in installerFile) (string, error) {
	// The name stands for the content, so that a part of another file is never resumed.
	path := filepath.Join(f.dir, fmt.Sprintf("%.8x.run", sha256.Sum256([]byte(in.Location+in.ETag+in.SHA256))))
	others, _ := filepath.Glob(filepath.Join(f.dir, "*.run*"))
	for _, other := range others {
		if !strings.HasPrefix(other, path) {
			_ = os.Remove(other)
		}
	}
	part := path + ".part"
	if os.Rename(path, part) != nil { // a copy from last time is verified again, but not fetched again
		if err := f.transfer(ctx, in, part); err != nil {
			return "", fmt.Errorf("downloading %s: %w", in.Location, err)
		}
	}
	if err := f.verify(ctx, in, part); err != nil {
		return "", errors.Join(fmt.Errorf("%s was not run: %w", in.Location, err), os.Remove(part))
	}
	return path, os.Rename(part, path)
}

func (f fetcher) transfer(ctx context.Context, in installerFile, part string) error {
	file, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if in.local() { // copied, so that nobody can change it between the check and the run
		original, err := os.Open(in.Location)
		if err != nil {
			return err
		}
		defer original.Close()
		if err := file.Truncate(0); err != nil {
			return err
		}
		_, err = io.Copy(file, io.LimitReader(original, maxInstallerBytes))
		return err
	}
	// An attempt that made headway does not count against the next.
	for {
		before, _ := file.Seek(0, io.SeekEnd)
		err := withRetries(ctx, func() error { return f.resume(ctx, in, file) })
		if after, _ := file.Seek(0, io.SeekEnd); err == nil || after <= before || ctx.Err() != nil {
			return err
		}
	}
}

func (f fetcher) resume(ctx context.Context, in installerFile, file *os.File) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(f.stall, func() { cancel(fmt.Errorf("nothing arrived for %s", f.stall)) })
	defer stalled.Stop()

	have, _ := file.Seek(0, io.SeekEnd)
	header := http.Header{}
	if have > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", have))
	}
	response, err := request(ctx, f.client, http.MethodGet, in.Location, header)
	if errors.Is(err, statusError(http.StatusRequestedRangeNotSatisfiable)) {
		return nil // it is all here; verification has the last word
	} else if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK { // the server does not do ranges
		have = 0
		if file.Truncate(0) != nil {
			return errors.New("cannot start the file again")
		}
	}
	total := max(in.Size, have+response.ContentLength)
	for buffer := make([]byte, 256<<10); have < maxInstallerBytes; {
		count, err := response.Body.Read(buffer)
		stalled.Reset(f.stall)
		if _, err := file.Write(buffer[:count]); err != nil {
			return err
		}
		have += int64(count)
		f.progress(have, total)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return statusError(http.StatusRequestEntityTooLarge)
}

// verify checks the file without running any of it: its own --check is a script, and so already trusts it.
func (f fetcher) verify(ctx context.Context, in installerFile, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	digest := func(h hash.Hash, from, length int64) []byte {
		_, _ = io.Copy(h, io.NewSectionReader(file, from, length))
		return h.Sum(nil)
	}
	if in.SHA256 != "" {
		if got := fmt.Sprintf("%x", digest(sha256.New(), 0, size)); got != in.SHA256 {
			return fmt.Errorf("its SHA-256 is %s, not the configured one", got)
		}
		return nil
	}
	// An S3 ETag is the object's MD5, or for one uploaded in N parts the MD5 of their MD5s and "-N".
	want, count, inParts := strings.Cut(in.ETag, "-")
	if !inParts && size == in.Size && fmt.Sprintf("%x", digest(md5.New(), 0, size)) == want {
		return nil
	}
	parts, _ := strconv.ParseInt(count, 10, 64)
	for _, partSize := range f.partSizes(ctx, in, parts) {
		ofParts := md5.New()
		for from := int64(0); from < size; from += partSize {
			ofParts.Write(digest(md5.New(), from, partSize))
		}
		if fmt.Sprintf("%x", ofParts.Sum(nil)) == want {
			return nil
		}
	}
	return errors.New("it does not match the checksum in the bucket's listing; if this goes on, set driver.sha256")
}

// partSizes returns the sizes that an object's parts may have had: what S3 says of the first, and then whole MiB.
func (f fetcher) partSizes(ctx context.Context, in installerFile, parts int64) []int64 {
	if parts < 1 {
		return nil
	}
	candidates := []int64{in.Size}
	if response, err := request(ctx, f.client, http.MethodHead, in.Location+"?partNumber=1", nil); err == nil {
		response.Body.Close()
		candidates = append(candidates, response.ContentLength)
	}
	for size := int64(1 << 20); size <= 128<<20; size += 1 << 20 {
		candidates = append(candidates, size)
	}
	var sizes []int64
	for _, size := range candidates {
		if size > 0 && (in.Size+size-1)/size == parts && len(sizes) < 16 {
			sizes = append(sizes, size)
		}
	}
	return sizes
}
