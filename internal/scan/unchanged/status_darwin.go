package unchanged

import "golang.org/x/sys/unix"

func keepsTrueTimes(disk *unix.Statfs_t) bool {
	return unix.ByteSliceToString(disk.Fstypename[:]) == "apfs"
}

// isOpenForWriting cannot tell here.
func isOpenForWriting(string) bool { return false }
