package backend

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/cenkalti/backoff/v5"
)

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
	err := u.putIfAbsent()
	if err == nil {
		u.sent, u.data = true, nil
	}
	return err
}

func (u *s3Upload) putIfAbsent() error {
	if u.backend.refusesConditions.Load() {
		return u.checkThenPut()
	}
	err := u.put(aws.String("*"))
	var refused refusal
	switch {
	case errors.Is(err, fs.ErrExist):
		// A write whose reply was lost is sent again, and then finds itself in the way.
		return u.compareWithStored()
	case errors.As(err, &refused) && refused.isUnsupported():
		return u.checkThenPut()
	}
	return err
}

// checkThenPut is for a server that refuses conditional writes. It is not atomic,
// and only this process's own writers of the name are kept out.
func (u *s3Upload) checkThenPut() error {
	locks := &u.backend.nameLocks
	lock := &locks[crc32.ChecksumIEEE([]byte(u.name))%uint32(len(locks))]
	lock.Lock()
	defer lock.Unlock()
	err := u.compareWithStored()
	if errors.Is(err, fs.ErrNotExist) {
		err = u.put(nil)
	}
	if err == nil {
		u.backend.refusesConditions.Store(true)
	}
	return err
}

func (u *s3Upload) put(ifNoneMatch *string) error {
	b := u.backend
	sum := md5.Sum(u.data) // the one checksum that every server checks on arrival
	return b.request(u.ctx, u.name, func(c *s3Client) error {
		_, err := c.PutObject(u.ctx, &s3.PutObjectInput{
			Bucket: &b.bucket, Key: b.key(u.name), Body: bytes.NewReader(u.data),
			IfNoneMatch: ifNoneMatch, ContentMD5: aws.String(base64.StdEncoding.EncodeToString(sum[:])),
		})
		return err
	})
}

// compareWithStored returns nil if the object holds this very upload, and [fs.ErrExist] if it holds another.
func (u *s3Upload) compareWithStored() error {
	b := u.backend
	taken := backoff.Permanent(&fs.PathError{Op: "write", Path: b.url(u.name), Err: fs.ErrExist})
	return b.get(u.ctx, u.name, nil, func(size int64, body io.Reader) error {
		if size != int64(len(u.data)) {
			return taken
		}
		buffer := make([]byte, min(len(u.data), 1<<20))
		for want := range slices.Chunk(u.data, max(len(buffer), 1)) {
			got := buffer[:len(want)]
			if err := b.readBody(u.name, got, body); err != nil {
				return err
			}
			if !bytes.Equal(got, want) {
				return taken
			}
		}
		return nil
	})
}

// bulkDir has nearly all of a store's bytes. Every write deletes some small
// file elsewhere, whose old versions are not worth a warning.
const bulkDir = "packs/"

// Delete implements [Backend].
func (b *S3) Delete(ctx context.Context, name string) error {
	err := b.request(ctx, name, func(c *s3Client) error {
		out, err := c.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.bucket, Key: b.key(name)})
		if err == nil && aws.ToBool(out.DeleteMarker) && strings.HasPrefix(name, bulkDir) {
			b.keepsVersions.Store(true)
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
