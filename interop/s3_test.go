//go:build interop

package interop

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cenkalti/backoff/v5"
	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/conformance"
	"mstore/internal/testkit/modeltest"
	"mstore/internal/testkit/scripttest"
)

const bucket = "models"

// An s3Server is SeaweedFS on loopback, with one bucket.
type s3Server struct{ addr string }

// newStore returns the URL of a store that does not exist yet.
func (s3Server) newStore() string { return "s3://" + bucket + "/" + strings.ToLower(rand.Text()) }

// env returns the variables that lead an AWS client to the server, and nowhere else.
func (s s3Server) env() []string {
	return []string{
		"AWS_ENDPOINT_URL=http://" + s.addr, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret", "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_PROFILE=",
	}
}

func (s s3Server) use(t *testing.T) {
	for _, variable := range s.env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

// freePorts returns the first of n free ports in a row. SeaweedFS also takes each plus 10,000.
func freePorts(t *testing.T, n int) int {
next:
	for first := 11000 + os.Getpid()%1000*10; first < 22000; first += n {
		for i := range 2 * n {
			l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+i/2+i%2*10000))
			if err != nil {
				continue next
			}
			_ = l.Close()
		}
		return first
	}
	t.Fatal("there are no free ports")
	return 0
}

// startS3 runs the server until the test ends, and points this process's AWS variables at it.
func startS3(t *testing.T) s3Server {
	modeltest.OwnCache(t)
	port, dir := freePorts(t, 4), t.TempDir()
	server := s3Server{fmt.Sprint("127.0.0.1:", port)}
	server.use(t)
	weed := exec.Command("weed", "server", "-dir="+dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-s3", fmt.Sprint("-s3.port=", port), "-s3.port.iceberg=0", fmt.Sprint("-master.port=", port+1), fmt.Sprint("-volume.port=", port+2),
		fmt.Sprint("-filer.port=", port+3), "-volume.max=100", "-master.volumeSizeLimitMB=1024", "-volume.preStopSeconds=0")
	background(t, weed)

	cfg, err := config.LoadDefaultConfig(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = true })
	awaitServer(t, "SeaweedFS", func(ctx context.Context) error {
		_, _ = client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(bucket)})
		_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: aws.String(bucket), Key: aws.String("ready"), Body: strings.NewReader(strings.Repeat("x", 1<<16))})
		return err
	})
	return server
}

// background runs cmd until the test ends.
func background(t *testing.T, cmd *exec.Cmd) {
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; `make interop` installs the outside programs", err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func awaitServer(t *testing.T, what string, ready func(context.Context) error) {
	_, err := backoff.Retry(t.Context(), func() (bool, error) { return true, ready(t.Context()) },
		backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(2*time.Minute))
	if err != nil {
		t.Fatalf("%s did not start: %v", what, err)
	}
}

func (s s3Server) far(t *testing.T) conformance.Far {
	link, location := conformance.NewProxy(t, s.addr), s.newStore()
	s3Server{link.Addr}.use(t)
	return conformance.Far{Location: location, Store: location, Link: link, Direct: true}
}

func TestS3(t *testing.T) {
	server := startS3(t)
	t.Run("Conformance", func(t *testing.T) { conformance.Run(t, server.far) })
	t.Run("Kill", func(t *testing.T) { testKill(t, server.far) })
	t.Run("RequestsGrowWithPacks", server.testRequests)
	t.Run("Scripts", func(t *testing.T) {
		careless := server.front(t, func(r *http.Request) { r.Header.Del("If-None-Match") })
		scripttest.Run(t, "s3/*.txtar", testscript.Params{Setup: func(env *testscript.Env) error {
			env.Vars = append(append(env.Vars, server.env()...), "S3="+server.newStore(), "CARELESS="+careless.addr)
			return nil
		}})
	})
}

// front returns the server behind a proxy that shows each request to see, and signs it anew.
func (s s3Server) front(t *testing.T, see func(*http.Request)) s3Server {
	cfg, err := config.LoadDefaultConfig(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	signer := s3.NewFromConfig(cfg).Options().HTTPSignerV4
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: s.addr})
		see(r.Out)
		keys, _ := cfg.Credentials.Retrieve(r.In.Context())
		_ = signer.SignHTTP(r.In.Context(), keys, r.Out, r.In.Header.Get("X-Amz-Content-Sha256"), "s3", cfg.Region, time.Now())
	}})
	t.Cleanup(proxy.Close)
	return s3Server{proxy.Listener.Addr().String()}
}

// testRequests moves 2,000 chunks that fit in one pack.
func (s s3Server) testRequests(t *testing.T) {
	var requests atomic.Int64
	s.front(t, func(*http.Request) { requests.Add(1) }).use(t)
	model, location := modeltest.New(1, 1000, 4), s.newStore()
	base, tuned, out := model.Dir(t), model.Tune(1, 2e-4).Dir(t), filepath.Join(t.TempDir(), "out")
	for _, args := range [][]string{
		{"push", location, base, "--as", "m"},
		{"pull", location, "m", "-o", out},
		{"push", location, tuned, "--as", "m", "--base", base},
		{"pull", location, "m", "-o", out},
		{"--store", location, "checkout", "m", t.TempDir()},
		{"--store", location, "add", model.Tune(2, 2e-4).Dir(t), "other"},
	} {
		modeltest.OwnCache(t)
		runMstore(t, args...)
		if n := requests.Swap(0); n > 100 {
			t.Errorf("mstore %s made %d requests", args, n)
		} else {
			t.Logf("mstore %s: %d requests", args[:3], n)
		}
	}
	modeltest.WantSame(t, out, tuned)
}

func runMstore(t *testing.T, args ...string) (stdout []byte) {
	t.Helper()
	cmd := exec.Command("mstore", args...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("mstore %s: %v", args, err)
	}
	return stdout
}
