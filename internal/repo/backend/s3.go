package backend

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/fault"
	"mstore/internal/net/link"
)

// S3 is a [Backend] under a prefix of a bucket. Create-if-absent is a conditional write.
type S3 struct {
	client         *s3.Client
	bucket, prefix string
}

const s3Attempts = 6

// NewS3 returns the backend at s3://bucket/prefix. Credentials, region and
// endpoint come from the usual AWS profiles and variables.
func NewS3(ctx context.Context, url string, via link.Dialer) (*S3, error) {
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(url, "s3://"), "/")
	if bucket == "" {
		return nil, fault.Errorf(fault.ErrUsage, "%q names no bucket", url)
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithDefaultRegion("us-east-1"),
		config.WithLogger(logging.Nop{}),
		// mstore checks its own data, and not every server takes the SDK's checksums.
		config.WithRequestChecksumCalculation(aws.RequestChecksumCalculationWhenRequired),
		config.WithResponseChecksumValidation(aws.ResponseChecksumValidationWhenRequired),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.DialContext, t.MaxIdleConnsPerHost = via.Watched, 32
			if via.RootCAs != nil {
				t.TLSClientConfig.RootCAs = via.RootCAs
			}
		})),
	)
	if err != nil {
		return nil, fmt.Errorf("AWS configuration: %w", err)
	}
	return &S3{s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		o.Retryer = retry.AddWithErrorCodes(retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.MaxBackoff, o.RateLimiter = s3Attempts, 4*time.Second, ratelimit.None
		}), "ConditionalRequestConflict", "BadDigest", "XAmzContentSHA256Mismatch")
	}), bucket, prefix}, nil
}

// explain sorts the SDK's errors into missing, taken, not allowed and unreachable.
func (b *S3) explain(name string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	url := b.url(name)
	var api smithy.APIError
	var response *awshttp.ResponseError
	var network *net.OpError
	switch {
	case strings.Contains(err.Error(), "get credentials"): // the SDK has no type for this
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%s: there are no usable AWS credentials", url), "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case errors.As(err, &network):
		return fault.Errorf(fault.ErrUnreachable, "%s: %w", url, network)
	case !errors.As(err, &api) || !errors.As(err, &response):
		return fault.Errorf(fault.ErrUnreachable, "%s: %w", url, err)
	case api.ErrorCode() == "NoSuchBucket":
		return fault.WithHint(fmt.Errorf("there is no bucket called %s", b.bucket), "create it first, or check AWS_ENDPOINT_URL")
	}
	return refusal(url, response.HTTPStatusCode(), api)
}

// refusal explains a reply that is no success. The status 400 has many causes, which only the code tells apart.
func refusal(url string, status int, api smithy.APIError) error {
	err := fmt.Errorf("%s: %s: %s", url, api.ErrorCode(), api.ErrorMessage())
	switch code := api.ErrorCode(); {
	case status == http.StatusNotFound:
		return fault.Errorf(fs.ErrNotExist, "%w", err)
	case status == http.StatusPreconditionFailed:
		return fault.Errorf(fs.ErrExist, "%w", err)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return fault.Errorf(io.ErrUnexpectedEOF, "%w", err)
	case code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired":
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%w", err), "renew the temporary AWS credentials")
	case status == http.StatusForbidden || status == http.StatusUnauthorized:
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%w", err), "check the AWS credentials, and that they may list, read and write the prefix")
	case status == http.StatusMovedPermanently || code == "AuthorizationHeaderMalformed":
		return fault.WithHint(err, "set AWS_REGION to the bucket's region")
	case status == http.StatusNotImplemented:
		return fault.WithHint(err, "check AWS_ENDPOINT_URL; the server must take ranges, ListObjectsV2 and conditional writes (If-None-Match)")
	case status >= http.StatusInternalServerError || status == http.StatusTooManyRequests:
		return fault.Errorf(fault.ErrUnreachable, "%w", err)
	}
	return err
}

// get fetches an object or a range. The SDK retries the request, but not a body that breaks off.
func (b *S3) get(ctx context.Context, name string, byteRange *string, read func(size int64, body io.Reader) error) error {
	_, err := backoff.Retry(ctx, func() (*s3.GetObjectOutput, error) {
		out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.bucket, Key: aws.String(b.prefix + name), Range: byteRange})
		if err != nil {
			return nil, backoff.Permanent(b.explain(name, err))
		}
		defer out.Body.Close()
		if out.ContentLength != nil {
			return out, read(*out.ContentLength, out.Body)
		}
		// A proxy may send no length, which must not pass for an empty, and so damaged, file.
		data, err := io.ReadAll(io.LimitReader(out.Body, MaxSmallFile+1))
		if err != nil {
			return out, b.brokeOff(name, err)
		}
		return out, read(int64(len(data)), bytes.NewReader(data))
	}, backoff.WithMaxTries(s3Attempts))
	return err
}

func (b *S3) fill(name string, p []byte, body io.Reader) error {
	if _, err := io.ReadFull(body, p); err != nil {
		return b.brokeOff(name, err)
	}
	return nil
}

// brokeOff does not wrap the cause, or a caller might take it for the end of the file.
func (b *S3) brokeOff(name string, cause error) error {
	return fault.Errorf(fault.ErrUnreachable, "%s broke off: %v", b.url(name), cause)
}

func (b *S3) url(name string) string { return "s3://" + b.bucket + "/" + b.prefix + name }

// ReadAt implements [Backend].
func (b *S3) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	return b.get(ctx, name, aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(p))-1)), func(size int64, body io.Reader) error {
		if size > int64(len(p)) { // the fault is the server's, and the file may be sound
			return backoff.Permanent(fault.WithHint(fmt.Errorf("%s: the server ignores requests for a range", b.url(name)), "check AWS_ENDPOINT_URL, and any proxy"))
		} else if size < int64(len(p)) {
			return backoff.Permanent(&fs.PathError{Op: "read", Path: name, Err: io.ErrUnexpectedEOF})
		}
		return b.fill(name, p, body)
	})
}

// ReadAll implements [Backend].
func (b *S3) ReadAll(ctx context.Context, name string) (data []byte, err error) {
	err = b.get(ctx, name, nil, func(size int64, body io.Reader) error {
		if size < 0 || size > MaxSmallFile {
			return backoff.Permanent(&fs.PathError{Op: "read", Path: name, Err: errTooLarge})
		}
		data = make([]byte, size)
		return b.fill(name, data, body)
	})
	return data, err
}

// List implements [Backend].
func (b *S3) List(ctx context.Context, dir string) (infos []Info, err error) {
	prefix := b.prefix
	if dir != "" {
		prefix += dir + "/"
	}
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: &prefix, Delimiter: aws.String("/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			// Even "not found" is a failed listing here, never an empty one.
			if err = b.explain(dir, err); errors.Is(err, fs.ErrNotExist) {
				err = errors.New(err.Error())
			}
			return nil, err
		}
		add := func(key *string, size int64, isDir bool) {
			if name := strings.TrimSuffix(strings.TrimPrefix(aws.ToString(key), prefix), "/"); name != "" {
				infos = append(infos, Info{Name: name, Size: size, Dir: isDir})
			}
		}
		for _, object := range page.Contents {
			add(object.Key, aws.ToInt64(object.Size), false)
		}
		for _, folder := range page.CommonPrefixes {
			add(folder.Prefix, 0, true)
		}
	}
	return infos, nil
}

// Delete implements [Backend].
func (b *S3) Delete(ctx context.Context, name string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.bucket, Key: aws.String(b.prefix + name)})
	if err = b.explain(name, err); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Create implements [Backend]. The file is gathered in memory and sent in one
// request, so Flush already publishes it.
func (b *S3) Create(ctx context.Context, name string) (Upload, error) {
	return &s3Upload{ctx: ctx, backend: b, name: name}, nil
}

type s3Upload struct {
	ctx     context.Context
	backend *S3
	name    string
	data    []byte
	sent    bool
}

func (u *s3Upload) Write(p []byte) (int, error) {
	u.data = append(u.data, p...)
	return len(p), nil
}

func (u *s3Upload) Flush() error { return u.Publish() }
func (u *s3Upload) Abort()       { u.data = nil }

func (u *s3Upload) Publish() error {
	if u.sent {
		return nil
	}
	b := u.backend
	_, err := b.client.PutObject(u.ctx, &s3.PutObjectInput{
		Bucket: &b.bucket, Key: aws.String(b.prefix + u.name), Body: bytes.NewReader(u.data),
		IfNoneMatch: aws.String("*"), ContentMD5: contentMD5(u.data),
	})
	// A write whose reply was lost is sent again, and then finds itself in the way.
	if err = b.explain(u.name, err); errors.Is(err, fs.ErrExist) {
		if there, readErr := b.ReadAll(u.ctx, u.name); readErr != nil {
			err = readErr
		} else if bytes.Equal(there, u.data) {
			err = nil
		}
	}
	if err == nil {
		u.sent, u.data = true, nil
	}
	return err
}

// contentMD5 is the one checksum that every server checks on arrival.
func contentMD5(data []byte) *string {
	sum := md5.Sum(data)
	return aws.String(base64.StdEncoding.EncodeToString(sum[:]))
}

// Settle implements [Backend]. An object is durable before it can be seen.
func (b *S3) Settle(string) error { return nil }

// Changed implements [Backend]. A bucket has no such number.
func (b *S3) Changed(string) (uint64, bool) { return 0, false }

// LocalDir implements [Backend].
func (b *S3) LocalDir() string { return "" }

// Warnings implements [Backend].
func (b *S3) Warnings() []string { return nil }
