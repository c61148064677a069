package checkout

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"mstore/internal/lib/work"
	"mstore/merkle"
)

// A Hashed is the SHA-256 of a file that this command has just read.
type Hashed struct {
	Before fs.FileInfo // from Lstat, before the file was read
	SHA256 merkle.ID
}

// An existing is a file, link or device that is in the folder.
type existing struct {
	name     string
	info     fs.FileInfo
	recorded recordedFile // zero if the folder's record lacks it
	needsSum bool
	sum      merkle.ID // zero if it was not needed, or cannot be read
}

// asRecorded reports whether the file has the bytes that mstore left in it.
func (e *existing) asRecorded() bool { return !e.sum.IsZero() && e.sum == e.recorded.SHA256 }

// looksUnchanged can show that a file has changed within one command, but never that it has not.
func looksUnchanged(before, now fs.FileInfo) bool {
	return before != nil && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime()) && before.Mode().Type() == now.Mode().Type()
}

// hashAll sets the sums that are needed, on every core. It takes those in known on trust.
func (t *Target) hashAll(files []*existing, known map[string]Hashed) error {
	var unread []*existing
	var total int64
	for _, e := range files {
		switch {
		case !e.needsSum:
		case looksUnchanged(known[e.name].Before, e.info):
			e.sum = known[e.name].SHA256
		case e.info.Mode().IsRegular():
			unread, total = append(unread, e), total+e.info.Size()
		}
	}
	if len(unread) == 0 {
		return nil
	}
	meter := t.opts.Progress.Start("checking", total)
	return work.Each(t.ctx, len(unread), func(buf *[]byte, i int) error {
		*buf = work.Sized(*buf, 256<<10)
		unread[i].sum = t.hashFile(unread[i].name, *buf, meter)
		return context.Cause(t.ctx)
	})
}

// hashFile returns the zero ID for a file that cannot be read to its end, so that --force can mend it.
func (t *Target) hashFile(name string, buf []byte, meter *work.Meter) merkle.ID {
	file, err := t.root.Open(name)
	if err != nil {
		return merkle.ID{}
	}
	defer file.Close()
	hash := merkle.NewHash()
	for err == nil && t.ctx.Err() == nil {
		var n int
		n, err = file.Read(buf)
		hash.Write(buf[:n])
		meter.Add(int64(n))
	}
	if !errors.Is(err, io.EOF) {
		return merkle.ID{}
	}
	return merkle.ID(hash.Sum(nil))
}
