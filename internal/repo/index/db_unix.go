//go:build unix

package index

import (
	"os"

	"golang.org/x/sys/unix"
)

// initialMap spares a growing index from being mapped again and again.
const initialMap = 1 << 28

const noFollow = unix.O_NOFOLLOW

// unload takes mapped pages out of the process's resident set. They stay readable.
func unload(mapped []byte) { _ = unix.Madvise(mapped, unix.MADV_DONTNEED) }

// unlock lets go of a file that may still be mapped, which closing alone does not.
func unlock(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}
