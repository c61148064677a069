package mount

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"mstore/internal/lib/fault"
	"mstore/internal/repo"
)

// patience is how long an unmount may take before the user is told why.
const patience = 500 * time.Millisecond

// Run mounts a store on dir, which it makes if need be, until ctx ends or someone unmounts it.
// It frees dir at once then, and returns when the last program has let go of its files.
func Run(ctx context.Context, r *repo.Repo, dir string, opts Options) error {
	t := newTree(ctx, r, opts)
	defer t.close()
	return t.serve(ctx, dir)
}

func (t *tree) serve(ctx context.Context, dir string) error {
	dir, err := prepare(dir, t.repo.Location())
	if err != nil {
		return err
	}
	server, err := fs.Mount(dir, &node{tree: t, entry: top()}, t.fuseOptions())
	if err != nil {
		return t.explain(dir, err)
	}
	device := deviceOf(dir)
	ended := make(chan struct{})
	go func() {
		server.Wait()
		close(ended)
	}()
	if err = t.opts.Mounted(dir); err == nil {
		select {
		case <-ended:
			return nil
		case <-ctx.Done():
		}
	}
	// Someone may have detached this mount already, and put another there.
	if deviceOf(dir) == device {
		if failure := detach(dir); failure != nil {
			return errors.Join(err, failure)
		}
	}
	select {
	case <-ended:
	case <-time.After(patience):
		t.opts.Note(dir + " is unmounted, but busy: waiting for the programs that have a file or a working folder in it; Ctrl-C again cuts them off")
		<-ended
	}
	return err
}

func (t *tree) fuseOptions() *fs.Options {
	return &fs.Options{
		UID: uint32(os.Getuid()), GID: uint32(os.Getgid()),
		RootStableAttr: &fs.StableAttr{Ino: 1},
		MountOptions: fuse.MountOptions{
			Name: "mstore", FsName: "mstore", Options: []string{"ro", "default_permissions"}, AllowOther: t.opts.AllowOther,
			DirectMount: true, DirectMountFlags: unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV, // root needs no fusermount3
			MaxWrite:      1 << 20, // it bounds reads too
			MaxBackground: 64,      // reads at once, for all of a loader's threads
			DisableXAttrs: true, DisableReadDirPlus: true, ExplicitDataCacheControl: true,
			DisableSplice: true, // which only helps with bytes that lie in a file
			Logger:        log.New(noteWriter(t.opts.Note), "", 0),
		},
	}
}

type noteWriter func(string)

func (note noteWriter) Write(p []byte) (int, error) {
	note(strings.TrimSpace(string(p)))
	return len(p), nil
}

// explain finds the likeliest reason why the kernel did not mount.
func (t *tree) explain(dir string, err error) error {
	hint := "mounting takes root, or fusermount3 (in the package fuse3) and a folder of your own; a container needs --cap-add SYS_ADMIN"
	if denied := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); denied != nil {
		err, hint = fmt.Errorf("/dev/fuse: %w", denied), "it must exist and be open to this user: `modprobe fuse` makes it, and a container needs --device /dev/fuse --cap-add SYS_ADMIN"
	} else if t.opts.AllowOther && os.Geteuid() != 0 {
		hint = "--allow-other takes root, or the line user_allow_other in /etc/fuse.conf"
	}
	return fault.WithHint(fmt.Errorf("%w on %s: %s", errCannotMount, dir, strings.TrimSpace(err.Error())), hint)
}

var errCannotMount = errors.New("cannot mount")

// prepare returns the full path of an empty folder that nothing is mounted on.
func prepare(dir, store string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
		err = fault.Errorf(fault.ErrConflict, "%s is a stale mount, whose process has ended", dir)
		return "", fault.WithHint(err, "remove it with `fusermount3 -uz "+dir+"`, or as root with `umount -l`")
	}
	dir = resolved(dir)
	if disk.Type == unix.FUSE_SUPER_MAGIC && deviceOf(dir) != deviceOf(filepath.Dir(dir)) {
		err := fault.Errorf(fault.ErrConflict, "%s is busy: something is mounted there already", dir)
		return "", fault.WithHint(err, "stop that mount, or choose another folder")
	}
	// A mount that had to read itself would hang.
	if store = resolved(store); isWithin(store, dir) || isWithin(dir, store) {
		return "", fault.Errorf(fault.ErrUsage, "the mount point %s and the store %s must lie apart", dir, store)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", fmt.Errorf("the mount point must be a folder: %w", err)
	}
	return dir, checkEmpty(dir)
}

func checkEmpty(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(1)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	err = fault.Errorf(fault.ErrConflict, "%s has files, such as %q, which a mount would hide", dir, names[0])
	return fault.WithHint(err, "choose a new or empty folder")
}

// resolved follows the links in as much of an absolute path as exists. It leaves a URL as it is.
func resolved(path string) string {
	if !filepath.IsAbs(path) {
		return path
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path))
}

func isWithin(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }

// deviceOf returns the number of the file system at path, or 0.
func deviceOf(path string) uint64 {
	var stat unix.Stat_t
	_ = unix.Stat(path, &stat)
	return stat.Dev
}

// detach takes a mount out of sight, even a busy one. The kernel ends it once nothing uses it.
func detach(dir string) error {
	err := unix.Unmount(dir, unix.MNT_DETACH)
	if errors.Is(err, unix.EPERM) {
		var said []byte
		if said, err = exec.Command("fusermount3", "-uz", dir).CombinedOutput(); err != nil {
			err = fmt.Errorf("%w: %s", err, strings.TrimSpace(string(said)))
		}
	}
	if err != nil {
		return fault.WithHint(fmt.Errorf("cannot unmount %s: %w", dir, err), "run `fusermount3 -uz "+dir+"`")
	}
	return nil
}
