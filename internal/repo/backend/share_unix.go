//go:build unix

package backend

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"mstore/internal/lib/fault"
)

// Share gives something new the group of the folder top, and those of its permissions
// that are in mask, whatever the umask. What root makes also gets top's owner.
// Some file systems have none of these, so it cannot fail.
func Share(path string, top fs.FileInfo, mask fs.FileMode) {
	// Others may write the folder, and root must not give away what a link of theirs leads to.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err == nil {
		shareOpen(file, top, mask)
		_ = file.Close()
	}
}

func shareOpen(file *os.File, top fs.FileInfo, mask fs.FileMode) {
	user, group := ownerOf(top)
	groupOnlyRights := (top.Mode() >> 3) &^ top.Mode() & 0o7
	if os.Geteuid() == 0 {
		_ = file.Chown(user, group)
	} else if groupOnlyRights != 0 {
		_ = file.Chown(-1, group)
	}
	_ = file.Chmod(top.Mode() & mask)
}

// ownerOf returns -1, which Chown ignores, for what is unknown.
func ownerOf(info fs.FileInfo) (user, group int) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid), int(stat.Gid)
	}
	return -1, -1
}

// explainDenial adds the cure to a refusal, if the user may write the top folder
// and something below it is not shared as the top is.
func (f *Folder) explainDenial(s Step, err error) error {
	if !errors.Is(err, fs.ErrPermission) || unix.Access(f.dir, unix.W_OK) != nil {
		return err
	}
	top, statErr := os.Stat(f.dir)
	if statErr != nil {
		return err
	}
	for _, name := range []string{s.To, s.Name} {
		for ; name != "" && name != "." && name != ".."; name = path.Dir(name) {
			if cure := f.cureFor(name, top); cure != "" {
				return fault.WithHint(err, cure)
			}
		}
	}
	if s.Kind == StepRemove {
		return fault.WithHint(err, f.cureFor(".", top))
	}
	return err
}

// cureFor returns how to share name as top is shared, or "" if it is.
func (f *Folder) cureFor(name string, top fs.FileInfo) string {
	info, err := os.Stat(f.path(name))
	if err != nil {
		return ""
	}
	const groupWrites = 0o020
	user, group := ownerOf(info)
	topUser, topGroup := ownerOf(top)
	store := shellquote.Join(f.dir)
	switch {
	case user == 0 && topUser != 0:
		return fmt.Sprintf("%s belongs to root; give it back with `sudo chown -R %d:%d %s`", f.path(name), topUser, topGroup, store)
	case top.Mode()&groupWrites == 0:
		return ""
	case group != topGroup || info.Mode()&groupWrites == 0:
		return fmt.Sprintf("%s is closed to the store's group; run `sudo chgrp -R %d %s && sudo chmod -R g+rwX %[3]s`", f.path(name), topGroup, store)
	case info.Mode()&fs.ModeSticky != 0:
		return fmt.Sprintf("%s is sticky, so nobody may delete another's files in it; run `sudo chmod -R -t %s`", f.path(name), store)
	}
	return ""
}
