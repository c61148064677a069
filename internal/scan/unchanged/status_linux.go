package unchanged

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// keepsTrueTimes leaves out FAT, SMB and FUSE, where a program may set every time, and
// tmpfs, where a write through a mapping may set none.
func keepsTrueTimes(disk *unix.Statfs_t) bool {
	const zfs, lustre, gpfs = 0x2FC12FC1, 0x0BD00BD0, 0x47504653
	return slices.Contains([]uint32{
		unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs,
		unix.NFS_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, lustre, gpfs,
	}, uint32(disk.Type))
}

// isOpenForWriting asks for a lease, which is refused while any process has the file open or mapped for writing.
// It reports false if it cannot tell, as for another user's file. NFS refuses leases for reasons of its own.
func isOpenForWriting(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close() // which ends the lease
	var disk unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &disk) == nil && disk.Type == unix.NFS_SUPER_MAGIC {
		return false
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}
