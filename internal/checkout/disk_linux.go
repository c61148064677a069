package checkout

import (
	"os"

	"golang.org/x/sys/unix"
)

// preallocate makes writes faster on ext4, which otherwise accounts for each block while it holds the file's
// lock. Other disks would lose by it: they compress, or share blocks, or fill the room with zeros.
func preallocate(file *os.File, size int64) {
	const least = 1 << 20
	var disk unix.Statfs_t
	if size < least || unix.Fstatfs(int(file.Fd()), &disk) != nil || disk.Type != unix.EXT4_SUPER_MAGIC {
		return
	}
	if uint64(size) < disk.Bavail*uint64(disk.Bsize) {
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
	}
}

// startSync sets the disk to work on bytes that will be synced later, while the others are still being decoded.
func startSync(file *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE)
}
