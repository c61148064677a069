package backend

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// renameNoReplace fails on NFS and on many FUSE file systems, which lack the flag.
func renameNoReplace(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

func isNetworked(dir string) (bool, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(dir, &fs)
	return err == nil && isNetworkedType(uint32(fs.Type)), err
}

// isNetworkedType counts FUSE in, since nothing tells what is behind it.
func isNetworkedType(magic uint32) bool {
	const (
		lustre   = 0x0BD00BD0
		gpfs     = 0x47504653
		beegfs   = 0x19830326
		weka     = 0x18031977
		panfs    = 0xAAD7AAEA
		storNext = 0xBEEFDEAD
		gfs2     = 0x01161970
	)
	return slices.Contains([]uint32{
		unix.NFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC,
		unix.OCFS2_SUPER_MAGIC, lustre, gpfs, beegfs, weka, panfs, storNext, gfs2,
	}, magic)
}
