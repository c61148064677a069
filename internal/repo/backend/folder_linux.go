package backend

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

func renameIfAbsent(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return linkIfAbsent(from, to) // NFS and many FUSE file systems lack the flag
	} else if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

func isNetworked(dir string) (bool, error) {
	const lustre, gpfs, beegfs, weka = 0x0BD00BD0, 0x47504653, 0x19830326, 0x18031977
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return err == nil && slices.Contains([]uint32{
		unix.NFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC,
		lustre, gpfs, beegfs, weka,
	}, uint32(fs.Type)), err
}
