package backend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"regexp"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"mstore/internal/lib/fault"
)

// A credentialsError is the failure of a source of keys.
type credentialsError struct{ error }

// A refusal is a reply that is no success. It is zero if there was no such reply.
type refusal struct {
	status        int
	code, message string
	region        string // the bucket's, if the reply may be due to a wrong one
}

// regionName keeps what a server sends from changing more of a host's name than its region.
var regionName = regexp.MustCompile(`^[a-zA-Z0-9-]{1,63}$`)

func refusalIn(err error) refusal {
	var api smithy.APIError
	var reply *awshttp.ResponseError
	if !errors.As(err, &api) || !errors.As(err, &reply) {
		return refusal{}
	}
	r := refusal{status: reply.HTTPStatusCode(), code: api.ErrorCode(), message: api.ErrorMessage()}
	region := reply.Response.Header.Get("X-Amz-Bucket-Region")
	if r.status <= http.StatusBadRequest && regionName.MatchString(region) {
		r.region = region
	}
	return r
}

func (r refusal) Error() string { return r.code + ": " + r.message }

func (r refusal) isExpired() bool {
	return r.code == "ExpiredToken" || r.code == "InvalidToken" || r.code == "TokenRefreshRequired"
}

func (r refusal) isDenied() bool {
	return r.status == http.StatusForbidden || r.status == http.StatusUnauthorized
}

func (r refusal) isUnsupported() bool {
	return r.status == http.StatusNotImplemented || r.code == "NotImplemented"
}

const credentialsHint = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

// explain sorts the SDK's errors into missing, taken, not allowed and unreachable.
// If there was a refusal, the result wraps it.
func (b *S3) explain(c *s3Client, name string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	url, refused := b.url(name), refusalIn(err)
	var noKeys credentialsError
	var network *net.OpError
	switch {
	case errors.As(err, &noKeys):
		return fault.WithHint(fault.Errorf(fault.ErrDenied, "%s: there are no usable AWS credentials: %w", url, noKeys), "log in again, or "+credentialsHint)
	case errors.As(err, &network):
		return fault.Errorf(fault.ErrUnreachable, "%s: %w", url, network)
	case refused.status == 0:
		return fault.Errorf(fault.ErrUnreachable, "%s: %w", url, err)
	case refused.code == "NoSuchBucket":
		return fault.WithHint(fmt.Errorf("there is no bucket called %s", b.bucket), "create it first, or check AWS_ENDPOINT_URL")
	}
	hint, kind := refused.meaning()
	if c.anonymous && errors.Is(kind, fault.ErrDenied) {
		return fault.WithHint(fault.Errorf(kind, "%s: there are no usable AWS credentials, and the server wants some: %w", url, refused), credentialsHint)
	}
	if kind == nil {
		return fault.WithHint(fmt.Errorf("%s: %w", url, refused), hint)
	}
	return fault.WithHint(fault.Errorf(kind, "%s: %w", url, refused), hint)
}

// meaning returns the next step and the kind of error, where there are any.
// The statuses 400 and 403 have many causes, which only the code tells apart.
func (r refusal) meaning() (hint string, kind error) {
	switch {
	case r.status == http.StatusNotFound:
		return "", fs.ErrNotExist
	case r.status == http.StatusPreconditionFailed:
		return "", fs.ErrExist
	case r.status == http.StatusRequestedRangeNotSatisfiable:
		return "", io.ErrUnexpectedEOF
	case r.isExpired():
		return "renew the temporary AWS credentials", fault.ErrDenied
	case r.code == "InvalidObjectState":
		return "the object is archived: restore it, and keep lifecycle rules from archiving the store", nil
	case r.code == "RequestTimeTooSkewed":
		return "set this host's clock right", fault.ErrDenied
	case r.code == "QuotaExceeded":
		return "raise the bucket's quota, or free space with `mstore gc`", nil
	case r.isDenied():
		return "check the AWS credentials, and that they may list, read and write the prefix", fault.ErrDenied
	case r.status == http.StatusMovedPermanently || r.code == "AuthorizationHeaderMalformed":
		return "set AWS_REGION to the bucket's region", nil
	case r.status == http.StatusRequestEntityTooLarge:
		return "raise the limit on a request's size in the proxy before the bucket (in nginx, client_max_body_size)", nil
	case r.isUnsupported():
		return "check AWS_ENDPOINT_URL; the server must take ranges and ListObjectsV2, and should take conditional writes", nil
	case r.code == "SlowDown" || r.status == http.StatusTooManyRequests:
		return "the server is limiting the rate of requests: try again later, or from fewer hosts at once", fault.ErrUnreachable
	case r.status >= http.StatusInternalServerError:
		return "the server itself has failed: try again later", fault.ErrUnreachable
	}
	return "", nil
}
