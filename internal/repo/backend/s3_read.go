package backend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cenkalti/backoff/v5"

	"mstore/internal/lib/fault"
)

// get fetches an object or a range. The SDK retries the request, but not a body that breaks off.
func (b *S3) get(ctx context.Context, name string, byteRange *string, read func(size int64, body io.Reader) error) error {
	_, err := backoff.Retry(ctx, func() (*s3.GetObjectOutput, error) {
		out, err := b.open(ctx, name, byteRange)
		if err != nil {
			return nil, backoff.Permanent(err)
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

// open starts a download. Where listing is allowed only under a prefix, some
// servers deny a key that is merely missing, so a listing has the last word.
func (b *S3) open(ctx context.Context, name string, byteRange *string) (out *s3.GetObjectOutput, err error) {
	send := func(c *s3Client) (err error) {
		out, err = c.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.bucket, Key: b.key(name), Range: byteRange})
		return err
	}
	err = b.request(ctx, name, send)
	var refused refusal
	if !errors.As(err, &refused) || refused.code != "AccessDenied" {
		return out, err
	}
	page, listErr := b.listPage(ctx, name, &s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: b.key(name), MaxKeys: aws.Int32(1)})
	switch {
	case listErr != nil:
		return nil, err
	case len(page.Contents) == 0 && aws.ToBool(page.IsTruncated):
		return nil, err // the page says nothing either way
	case len(page.Contents) == 0 || aws.ToString(page.Contents[0].Key) != *b.key(name):
		return nil, &fs.PathError{Op: "read", Path: b.url(name), Err: fs.ErrNotExist}
	}
	err = b.request(ctx, name, send) // it may have been written in between
	return out, err
}

func (b *S3) readBody(name string, p []byte, body io.Reader) error {
	if _, err := io.ReadFull(body, p); err != nil {
		return b.brokeOff(name, err)
	}
	return nil
}

// brokeOff does not wrap the cause, or a caller might take it for the end of the file.
func (b *S3) brokeOff(name string, cause error) error {
	return fault.Errorf(fault.ErrUnreachable, "%s broke off: %v", b.url(name), cause)
}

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
		return b.readBody(name, p, body)
	})
}

// ReadAll implements [Backend].
func (b *S3) ReadAll(ctx context.Context, name string) (data []byte, err error) {
	err = b.get(ctx, name, nil, func(size int64, body io.Reader) error {
		if size < 0 || size > MaxSmallFile {
			return backoff.Permanent(&fs.PathError{Op: "read", Path: name, Err: errTooLarge})
		}
		data = make([]byte, size)
		return b.readBody(name, data, body)
	})
	return data, err
}

// List implements [Backend].
func (b *S3) List(ctx context.Context, dir string) ([]Info, error) {
	return b.ListFrom(ctx, dir, "", "")
}

// ListFrom implements [Backend].
func (b *S3) ListFrom(ctx context.Context, dir, start, after string) (infos []Info, err error) {
	prefix := b.prefix
	if dir != "" {
		prefix += dir + "/"
	}
	add := func(key *string, size int64, isDir bool) {
		name := strings.TrimSuffix(strings.TrimPrefix(aws.ToString(key), prefix), "/")
		if name != "" {
			infos = append(infos, Info{Name: name, Size: size, Dir: isDir})
		}
	}
	query := &s3.ListObjectsV2Input{Bucket: &b.bucket, Prefix: aws.String(prefix + start), Delimiter: aws.String("/")}
	if after != "" {
		query.StartAfter = aws.String(prefix + after)
	}
	for {
		page, err := b.listPage(ctx, dir, query)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			add(object.Key, aws.ToInt64(object.Size), false)
		}
		for _, folder := range page.CommonPrefixes {
			add(folder.Prefix, 0, true)
		}
		if !aws.ToBool(page.IsTruncated) {
			return only(infos, start, after), nil
		}
		// Part of a listing must never pass for all of it: gc would delete what the rest needs.
		next := aws.ToString(page.NextContinuationToken)
		if next == "" || next == aws.ToString(query.ContinuationToken) {
			return nil, fault.WithHint(fmt.Errorf("%s: the server ends a listing early, with no way to go on", b.url(dir)), "check that it supports ListObjectsV2")
		}
		query.ContinuationToken = &next
	}
}

func (b *S3) listPage(ctx context.Context, name string, query *s3.ListObjectsV2Input) (page *s3.ListObjectsV2Output, err error) {
	err = b.request(ctx, name, func(c *s3Client) (err error) {
		page, err = c.ListObjectsV2(ctx, query)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New(err.Error()) // even "not found" is a failed listing, never an empty one
	}
	return page, err
}
