package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	s3Attempts = 6
	// Temporary keys are renewed this long before they run out.
	renewKeysEarly = 5 * time.Minute
	// Keys, or the lack of any, are not looked up again for this long, unless the server calls them expired.
	keepKeysAtLeast = 30 * time.Second
)

// An s3Client is the SDK's client for one region and one source of keys.
type s3Client struct {
	*s3.Client
	region    string
	anonymous bool // no credentials were found
	made      time.Time
}

// connect reads the AWS configuration. A region other than "" overrides the one in it.
func (b *S3) connect(ctx context.Context, region string) (*s3Client, error) {
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(region),
		config.WithDefaultRegion("us-east-1"),
		config.WithLogger(logging.Nop{}),
		// mstore checks its own data, and not every server takes the SDK's checksums.
		config.WithRequestChecksumCalculation(aws.RequestChecksumCalculationWhenRequired),
		config.WithResponseChecksumValidation(aws.ResponseChecksumValidationWhenRequired),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = renewKeysEarly }),
		config.WithHTTPClient(b.http),
	)
	if err != nil {
		return nil, fmt.Errorf("AWS configuration: %w", err)
	}
	c := &s3Client{region: cfg.Region, anonymous: lacksCredentials(ctx, cfg.Credentials), made: time.Now()}
	if c.anonymous {
		cfg.Credentials = aws.AnonymousCredentials{}
	} else {
		cfg.Credentials = keepingKeys(cfg.Credentials)
	}
	c.Client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		o.APIOptions = append(o.APIOptions, suitGoogle)
		o.Retryer = retry.AddWithErrorCodes(retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.MaxBackoff, o.RateLimiter = s3Attempts, 4*time.Second, ratelimit.None
		}), "ConditionalRequestConflict", "BadDigest", "XAmzContentSHA256Mismatch")
	})
	return c, nil
}

// lacksCredentials reports whether the SDK came to its last resort, the host's role, and found none.
// A source that the user has set up does not count: if it fails, the user must hear why.
func lacksCredentials(ctx context.Context, keys aws.CredentialsProvider) bool {
	source, ok := keys.(aws.CredentialProviderSource)
	if !ok || !slices.Equal(source.ProviderSources(), []aws.CredentialSource{aws.CredentialSourceIMDS}) {
		return false
	}
	_, err := keys.Retrieve(ctx)
	return err != nil
}

// keepingKeys stops keys that last less than renewKeysEarly from being fetched for every request.
func keepingKeys(source aws.CredentialsProvider) aws.CredentialsProvider {
	return aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		keys, err := source.Retrieve(ctx)
		if err != nil {
			return keys, credentialsError{err}
		}
		if time.Until(keys.Expires) < keepKeysAtLeast {
			keys.Expires = time.Now().Add(keepKeysAtLeast)
		}
		return keys, nil
	}))
}

// suitGoogle leaves out of a request what Google Cloud Storage cannot take, and no server needs:
// the parameter x-id, and a signature over Accept-Encoding, which Google's front end rewrites.
func suitGoogle(stack *middleware.Stack) error {
	edit := func(id string, change func(*smithyhttp.Request)) middleware.FinalizeMiddleware {
		return middleware.FinalizeMiddlewareFunc(id, func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
			if r, ok := in.Request.(*smithyhttp.Request); ok {
				change(r)
			}
			return next.HandleFinalize(ctx, in)
		})
	}
	before := edit("BeforeSigning", func(r *smithyhttp.Request) {
		r.Header.Del("Accept-Encoding")
		query := r.URL.Query()
		query.Del("x-id")
		r.URL.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	})
	after := edit("AfterSigning", func(r *smithyhttp.Request) { r.Header.Set("Accept-Encoding", "identity") })
	return errors.Join(stack.Finalize.Insert(before, "Signing", middleware.Before), stack.Finalize.Insert(after, "Signing", middleware.After))
}

// request calls send, and calls it again if the reply asks for another region or for
// new keys. Each of those cures is tried once. The error is explained, as one about name.
func (b *S3) request(ctx context.Context, name string, send func(*s3Client) error) error {
	for moved, renewed := false, false; ; {
		c := b.client.Load()
		err := send(c)
		refused := refusalIn(err)
		region := c.region
		switch {
		case !moved && refused.region != "" && refused.region != c.region:
			moved, region = true, refused.region
		case !renewed && c.needsNewKeys(refused):
			renewed = true
		default:
			return b.explain(c, name, err)
		}
		if err := b.reconnect(ctx, c, region); err != nil {
			return err
		}
	}
}

// needsNewKeys also holds for a client that has had none for a while: the host's role may answer by now.
func (c *s3Client) needsNewKeys(r refusal) bool {
	return r.isExpired() || c.anonymous && r.isDenied() && time.Since(c.made) > keepKeysAtLeast
}

// reconnect replaces old, unless another request already has. It reads the whole
// configuration again, since some tools renew keys by rewriting the credentials file.
func (b *S3) reconnect(ctx context.Context, old *s3Client, region string) error {
	b.reconnecting.Lock()
	defer b.reconnecting.Unlock()
	current := b.client.Load()
	if current != old && (region == old.region || region == current.region) {
		return nil
	}
	c, err := b.connect(ctx, region)
	if err == nil {
		b.client.Store(c)
	}
	return err
}
