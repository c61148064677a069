package backend

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
	"mstore/internal/testkit/s3mock"
)

// A quirk answers a request, and may ask a plain server to.
type quirk func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply

// quirkyBucket returns a backend whose bucket holds "file". env has further variables, as NAME=value.
func quirkyBucket(t *testing.T, q quirk, env ...string) *S3 {
	objects := s3mock.NewObjects(map[string][]byte{"p/file": []byte("data")}, 2)
	location, _ := s3mock.Start(t).NewBucket(func(r *s3mock.Request) s3mock.Reply { return q(r, objects.Answer) })
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	b, err := NewS3(t.Context(), location+"/p", link.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func noQuirk(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply { return plain(r) }

func wantFile(t *testing.T, b *S3) {
	t.Helper()
	if data, err := b.ReadAll(t.Context(), "file"); err != nil || string(data) != "data" {
		t.Errorf("read %q, %v", data, err)
	}
}

func signedWith(r *s3mock.Request, part string) bool {
	return strings.Contains(r.Header.Get("Authorization"), part)
}

func TestS3Contract(t *testing.T) {
	b := quirkyBucket(t, noQuirk)
	testContract(t, b)
	if w := b.Warnings(); len(w) > 0 {
		t.Errorf("a plain bucket gives %q", w)
	}
}

func TestS3ListsEveryPage(t *testing.T) {
	b := quirkyBucket(t, noQuirk)
	for _, name := range []string{"a b+c", "d/1", "d/2", "e", "g/1"} {
		if err := Put(t.Context(), b, name, nil); err != nil {
			t.Fatal(err)
		}
	}
	infos, err := b.List(t.Context(), "")
	if got := fmt.Sprint(infos); err != nil || got != "[{a b+c 0 false} {d 0 true} {e 0 false} {file 4 false} {g 0 true}]" {
		t.Errorf("listed %s, %v", got, err)
	}
}

func TestS3RefusesPartOfAListing(t *testing.T) {
	for _, token := range []string{"", "<NextContinuationToken>same</NextContinuationToken>"} {
		b := quirkyBucket(t, func(*s3mock.Request, s3mock.Handler) s3mock.Reply {
			return s3mock.Reply{Status: 200, Body: []byte("<ListBucketResult><IsTruncated>true</IsTruncated>" + token + "</ListBucketResult>")}
		})
		if _, err := b.List(t.Context(), "names"); err == nil {
			t.Errorf("with the token %q, a first page passes for the whole", token)
		}
	}
}

// keyProgram returns the variables of a profile whose program hands out key1, key2 and so on.
func keyProgram(t *testing.T, life time.Duration) (env []string, runs func() int) {
	if runtime.GOOS == "windows" {
		t.Skip("the program is a shell script")
	}
	dir := t.TempDir()
	script, log := filepath.Join(dir, "keys.sh"), filepath.Join(dir, "log")
	write(t, script, fmt.Sprintf(`echo >> %s
echo '{"Version": 1, "AccessKeyId": "key'$(($(wc -l < %[1]s)))'", "SecretAccessKey": "s", "Expiration": "%s"}'`,
		log, time.Now().Add(life).UTC().Format(time.RFC3339)))
	write(t, filepath.Join(dir, "config"), "[default]\ncredential_process = sh "+script)
	return []string{"AWS_ACCESS_KEY_ID=", "AWS_CONFIG_FILE=" + filepath.Join(dir, "config")}, func() int {
		data, _ := os.ReadFile(log)
		return len(data)
	}
}

func write(t *testing.T, path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func key1HasExpired(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
	if signedWith(r, "Credential=key1/") {
		return s3mock.Refuse(400, "ExpiredToken")
	}
	return plain(r)
}

func TestS3RenewsExpiredKeys(t *testing.T) {
	env, runs := keyProgram(t, time.Hour)
	b := quirkyBucket(t, key1HasExpired, env...)
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			if err := Put(t.Context(), b, fmt.Sprint(i), []byte("data")); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if runs() != 2 {
		t.Errorf("keys were fetched %d times", runs())
	}
}

func TestS3RereadsTheCredentialsFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	write(t, file, "[default]\naws_access_key_id = key1\naws_secret_access_key = s")
	b := quirkyBucket(t, key1HasExpired, "AWS_ACCESS_KEY_ID=", "AWS_SHARED_CREDENTIALS_FILE="+file)
	write(t, file, "[default]\naws_access_key_id = key2\naws_secret_access_key = s")
	wantFile(t, b)
}

func TestS3RenewsKeysEarlyButNotForEachRequest(t *testing.T) {
	for life, used := range map[time.Duration]time.Duration{time.Hour: 55 * time.Minute, 2 * time.Minute: time.Minute} {
		env, runs := keyProgram(t, life)
		b := quirkyBucket(t, noQuirk, env...)
		for range 20 {
			wantFile(t, b)
		}
		keys, err := b.client.Load().Options().Credentials.Retrieve(t.Context())
		if err != nil || time.Until(keys.Expires) > used || runs() > 2 {
			t.Errorf("keys for %v were fetched %d times, and are used for %v: %v", life, runs(), time.Until(keys.Expires), err)
		}
	}
}

func TestS3SuitsGoogle(t *testing.T) {
	testContract(t, quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		if signedWith(r, "accept-encoding") || !signedWith(r, "SignedHeaders=") {
			return s3mock.Refuse(403, "SignatureDoesNotMatch")
		} else if r.Query.Has("x-id") || r.Header.Get("Accept-Encoding") != "identity" {
			return s3mock.Refuse(400, "InvalidArgument")
		}
		return plain(r)
	}))
}

func TestS3WritesWhereConditionsAreRefused(t *testing.T) {
	var refusals atomic.Int32
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		if r.Header.Get("If-None-Match") != "" {
			refusals.Add(1)
			return s3mock.Refuse(501, "NotImplemented")
		}
		return plain(r)
	})
	testContract(t, b)
	var wins atomic.Int32
	var writers sync.WaitGroup
	for i := range 8 {
		writers.Go(func() {
			if Put(t.Context(), b, "contested", []byte{byte(i)}) == nil {
				wins.Add(1)
			}
		})
	}
	writers.Wait()
	if w := b.Warnings(); wins.Load() != 1 || refusals.Load() != 1 || len(w) != 1 || !strings.Contains(w[0], "one at a time") {
		t.Errorf("%d writers won, after %d refusals, with the warnings %q", wins.Load(), refusals.Load(), w)
	}
}

func TestS3KnowsItsOwnRepeatedWrite(t *testing.T) {
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		plain(r)
		return plain(r)
	})
	for _, size := range []int{0, 1, 2<<20 + 1} {
		name, data := fmt.Sprint(size), make([]byte, size)
		if err := Put(t.Context(), b, name, data); err != nil {
			t.Errorf("%d bytes: %v", size, err)
		}
		other := append(data[:max(size-1, 0)], 1)
		if err := Put(t.Context(), b, name, other); !errors.Is(err, fs.ErrExist) {
			t.Errorf("%d bytes with another end: %v", size, err)
		}
	}
}

func TestS3WarnsOfAVersionedBucket(t *testing.T) {
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		reply := plain(r)
		if r.Method == http.MethodDelete {
			reply.Header.Set("X-Amz-Delete-Marker", "true")
		}
		return reply
	})
	if err := b.Delete(t.Context(), "claims/a"); err != nil || len(b.Warnings()) > 0 {
		t.Errorf("deleting a claim gives %v, %q", err, b.Warnings())
	}
	if err := b.Delete(t.Context(), "packs/a"); err != nil || !strings.Contains(fmt.Sprint(b.Warnings()), "lifecycle rule") {
		t.Errorf("deleting a pack gives %v, %q", err, b.Warnings())
	}
}

func wrongRegion(status int, code, right string) s3mock.Reply {
	reply := s3mock.Refuse(status, code)
	reply.Header.Set("X-Amz-Bucket-Region", right)
	return reply
}

func TestS3FindsTheRegion(t *testing.T) {
	for status, code := range map[int]string{301: "PermanentRedirect", 400: "AuthorizationHeaderMalformed"} {
		var redirects atomic.Int32
		testContract(t, quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
			if signedWith(r, "/eu-west-2/s3/") {
				return plain(r)
			}
			redirects.Add(1)
			return wrongRegion(status, code, "eu-west-2")
		}))
		if redirects.Load() != 1 {
			t.Errorf("%s came %d times", code, redirects.Load())
		}
	}
}

func TestS3FollowsOneSoundRegion(t *testing.T) {
	for region, want := range map[string]int32{"region-": 2, "not/a.region": 1} {
		var requests atomic.Int32
		b := quirkyBucket(t, func(*s3mock.Request, s3mock.Handler) s3mock.Reply {
			return wrongRegion(301, "PermanentRedirect", fmt.Sprint(region, requests.Add(1)))
		})
		_, err := b.ReadAll(t.Context(), "file")
		if requests.Load() != want || !strings.Contains(fault.Hint(err), "AWS_REGION") {
			t.Errorf("%s: after %d requests: %v", region, requests.Load(), err)
		}
	}
}

func TestS3ReadsAPublicBucket(t *testing.T) {
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		if r.Method != http.MethodGet || r.Header.Get("Authorization") != "" {
			return s3mock.Refuse(403, "AccessDenied")
		}
		return plain(r)
	}, "AWS_ACCESS_KEY_ID=")
	wantFile(t, b)
	err := Put(t.Context(), b, "new", nil)
	if !errors.Is(err, fault.ErrDenied) || !strings.Contains(err.Error(), "no usable AWS credentials") || !strings.Contains(fault.Hint(err), "AWS_PROFILE") {
		t.Errorf("a write gives %v, with the hint %q", err, fault.Hint(err))
	}
}

func TestS3LooksForCredentialsAgain(t *testing.T) {
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		if r.Header.Get("Authorization") == "" {
			return s3mock.Refuse(403, "AccessDenied")
		}
		return plain(r)
	}, "AWS_ACCESS_KEY_ID=")
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	b.client.Load().made = time.Now().Add(-time.Hour)
	wantFile(t, b)
}

func TestS3ReportsAFailingSourceOfKeys(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config")
	write(t, config, "[default]\ncredential_process = exit 3")
	b := quirkyBucket(t, noQuirk, "AWS_ACCESS_KEY_ID=", "AWS_CONFIG_FILE="+config)
	_, err := b.ReadAll(t.Context(), "file")
	if !errors.Is(err, fault.ErrDenied) || !strings.Contains(err.Error(), "credential_process") {
		t.Errorf("got %v", err)
	}
}

func TestS3TellsMissingFromDenied(t *testing.T) {
	var closed atomic.Bool
	b := quirkyBucket(t, func(r *s3mock.Request, plain s3mock.Handler) s3mock.Reply {
		reply := plain(r)
		if reply.Status == http.StatusNotFound || closed.Load() && !r.IsListing() {
			return s3mock.Refuse(403, "AccessDenied")
		}
		return reply
	})
	testContract(t, b)
	if _, err := b.ReadAll(t.Context(), "fil"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the start of another's name gives %v", err)
	}
	closed.Store(true)
	if _, err := b.ReadAll(t.Context(), "file"); !errors.Is(err, fault.ErrDenied) {
		t.Errorf("a file that may not be read gives %v", err)
	}
}

func TestS3NamesEachCause(t *testing.T) {
	for _, c := range []struct {
		status           int
		code, kind, hint string
	}{
		{403, "InvalidObjectState", "", "archived"},
		{403, "RequestTimeTooSkewed", "denied", "clock"},
		{403, "QuotaExceeded", "", "quota"},
		{413, "EntityTooLarge", "", "proxy"},
		{503, "SlowDown", "unreachable", "rate of requests"},
		{500, "InternalError", "unreachable", "the server itself"},
	} {
		b := quirkyBucket(t, func(*s3mock.Request, s3mock.Handler) s3mock.Reply { return s3mock.Refuse(c.status, c.code) })
		client := b.client.Load()
		client.Client = s3.New(client.Options(), func(o *s3.Options) { o.Retryer = retry.AddWithMaxBackoffDelay(o.Retryer, time.Millisecond) })
		_, err := b.ReadAll(t.Context(), "file")
		if fault.KindName(err) != c.kind || !strings.Contains(fault.Hint(err), c.hint) {
			t.Errorf("%s gives %v, with the hint %q", c.code, err, fault.Hint(err))
		}
	}
}
