package backend

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
)

// S3 is a [Backend] under a prefix of a bucket. Create-if-absent is a conditional write.
type S3 struct {
	bucket, prefix string
	http           *awshttp.BuildableClient

	client       atomic.Pointer[s3Client]
	reconnecting sync.Mutex

	refusesConditions atomic.Bool
	nameLocks         [64]sync.Mutex // stand in for conditions, by the hash of a name
	keepsVersions     atomic.Bool
}

// NewS3 returns the backend at s3://bucket/prefix. Credentials, region and
// endpoint come from the usual AWS profiles and variables.
func NewS3(ctx context.Context, url string, via link.Dialer) (*S3, error) {
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(url, "s3://"), "/")
	if bucket == "" {
		return nil, fault.Errorf(fault.ErrUsage, "%q names no bucket", url)
	}
	prefix = strings.Trim(prefix, "/")
	if prefix != "" {
		prefix += "/"
	}
	b := &S3{bucket: bucket, prefix: prefix}
	b.http = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.DialContext, t.MaxIdleConnsPerHost = via.Watched, 32
		if via.RootCAs != nil {
			t.TLSClientConfig.RootCAs = via.RootCAs
		}
	})
	client, err := b.connect(ctx, "")
	if err != nil {
		return nil, err
	}
	b.client.Store(client)
	return b, nil
}

func (b *S3) key(name string) *string { return aws.String(b.prefix + name) }

func (b *S3) url(name string) string { return "s3://" + b.bucket + "/" + b.prefix + name }

// Settle implements [Backend]. An object is durable before it can be seen.
func (b *S3) Settle(string) error { return nil }

// Changed implements [Backend]. A bucket has no such number.
func (b *S3) Changed(string) (uint64, bool) { return 0, false }

// PageSize implements [Backend].
func (b *S3) PageSize() int { return 1000 }

// LocalDir implements [Backend].
func (b *S3) LocalDir() string { return "" }

// Warnings implements [Backend].
func (b *S3) Warnings() (warnings []string) {
	if b.refusesConditions.Load() {
		warnings = append(warnings, strings.TrimSuffix(b.url(""), "/")+" refuses conditional writes: "+oneWriter)
	}
	if b.keepsVersions.Load() {
		warnings = append(warnings, "the bucket "+b.bucket+" keeps old versions, so what was deleted still takes space: "+
			"give it a lifecycle rule that expires noncurrent versions and delete markers")
	}
	return warnings
}
