package testscripts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mstore/internal/testkit/modeltest"
)

// A workplace is a folder that every user may enter, with mstore, the models a and b, and room for a store.
type workplace struct {
	t          *testing.T
	dir, store string
}

func newWorkplace(t *testing.T) workplace {
	t.Parallel()
	dir, err := os.MkdirTemp("", "mstore-disks-") // t.TempDir is closed to other users
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	w, base := workplace{t, dir, filepath.Join(dir, "store")}, modeltest.New(1, 1, 4)
	w.check(errors.Join(base.Save(filepath.Join(dir, "a"), "BF16"), base.Tune(1, 2e-4).Save(filepath.Join(dir, "b"), "BF16")))
	w.shell(`cp "$(command -v mstore)" . && chmod -R a+rX . && chmod 1777 .`)
	return w
}

func (w workplace) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w workplace) shell(script string) {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Stderr = w.dir, w.t.Output()
	w.check(cmd.Run())
}

// A user runs mstore, with a home of their own and a umask that shares nothing.
type user struct {
	workplace
	id      *syscall.Credential // nil for the test's own
	wrapper []string
}

const teamGroup = 64000

func (w workplace) as(id uint32) user {
	if os.Geteuid() != 0 {
		w.t.Skip("only root can act as other users")
	}
	return user{workplace: w, id: &syscall.Credential{Uid: id, Gid: id, Groups: []uint32{teamGroup}}}
}

// lacking returns a user for whom system calls fail. Each is given as CALL:error=ERRNO.
func (w workplace) lacking(failures ...string) user {
	strace, calls := []string{"strace", "-f", "-qq", "-o", os.DevNull}, []string{}
	for _, failure := range failures {
		call, _, _ := strings.Cut(failure, ":")
		strace, calls = append(strace, "--inject="+failure), append(calls, call)
	}
	u := user{workplace: w, wrapper: append(strace, "--trace="+strings.Join(calls, ","))}
	if out, err := u.try("version"); err != nil {
		w.t.Skipf("strace cannot run here: %v: %s", err, out)
	}
	return u
}

func (u user) try(args string) (output string, err error) {
	cmd := exec.Command("sh", slices.Concat([]string{"-c", `umask 077; exec "$@"`, "sh"}, u.wrapper, []string{"./mstore"}, strings.Fields(args))...)
	home := "home"
	if u.id != nil {
		home = fmt.Sprint("home", u.id.Uid)
	}
	cmd.Dir, cmd.SysProcAttr = u.dir, &syscall.SysProcAttr{Credential: u.id}
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Join(u.dir, home), "MSTORE_DIR=" + u.store, "GORACE=atexit_sleep_ms=0"}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// run runs commands that must succeed, and returns the output of the last.
func (u user) run(commands ...string) (output string) {
	u.t.Helper()
	for _, args := range commands {
		var err error
		output, err = u.try(args)
		if err != nil {
			u.t.Fatalf("mstore %s: %v\n%s", args, err, output)
		}
	}
	return output
}

// doesEverything needs a store with a as m:1.
func (u user) doesEverything() {
	u.t.Helper()
	u.run("add b m:2", "tag m:2 n:1", "rm m:1", "gc", "repair", "verify", "checkout n:1 out")
	modeltest.WantSame(u.t, filepath.Join(u.dir, "out"), filepath.Join(u.dir, "b"))
}

// followHint runs a command that must fail, and then as root what its hint advises.
func (u user) followHint(args, want string) {
	u.t.Helper()
	out, err := u.try(args)
	_, hint, _ := strings.Cut(out, "`sudo ")
	cure, _, _ := strings.Cut(hint, "`")
	if err == nil || !strings.HasPrefix(cure, want) {
		u.t.Fatalf("mstore %s: %v\n%s", args, err, out)
	}
	u.shell(strings.ReplaceAll(cure, "sudo ", ""))
}

func TestDiskWithoutLinks(t *testing.T) {
	for _, errno := range []string{"EPERM", "ENOSYS", "EOPNOTSUPP"} {
		t.Run(errno, func(t *testing.T) {
			u := newWorkplace(t).lacking("renameat2:error=EINVAL", "linkat:error="+errno)
			if out := u.run("add a m:1"); !strings.Contains(out, "one at a time") {
				t.Errorf("add gives no warning:\n%s", out)
			}
			u.doesEverything()
		})
	}
}

// Through FUSE, exFAT has no links, no rename that refuses a name, no owners and no case.
func TestExFAT(t *testing.T) {
	w := newWorkplace(t)
	root := w.as(0)
	mount := exec.Command("sh", "-ec", `truncate -s 32M image; mkfs.exfat image; mkdir disk
		device=$(losetup --find --show image); trap 'losetup --detach $device' EXIT; mount.exfat-fuse $device disk`)
	mount.Dir = w.dir
	if err := mount.Run(); err != nil {
		t.Skipf("exFAT cannot be mounted here: %v", err)
	}
	defer w.shell("umount disk") // which frees the device, since it has been detached
	root.store = filepath.Join(w.dir, "disk", "store")
	if out := root.run("add a m:1"); !strings.Contains(out, "one at a time") {
		t.Errorf("add gives no warning:\n%s", out)
	}
	root.doesEverything()
}

// XFS can share blocks between files, so a version that is switched to takes room only for what differs.
func TestSiblingsShareBlocks(t *testing.T) {
	w := newWorkplace(t)
	root := w.as(0)
	mount := exec.Command("sh", "-ec", "truncate -s 320M image; mkfs.xfs -q -m reflink=1 image; mkdir disk; mount -o loop image disk")
	mount.Dir = w.dir
	if err := mount.Run(); err != nil {
		t.Skipf("XFS cannot be mounted here: %v", err)
	}
	defer w.shell("umount disk")
	model := modeltest.New(1, 8, 1024)
	w.check(model.Save(filepath.Join(w.dir, "a"), "BF16"))
	root.run("add a m:0", "checkout m:0 disk/current --atomic")
	for i, command := range []string{"checkout m disk/current --atomic", "pull ./store m -o disk/current --atomic"} {
		model = model.Tune(uint64(i), 2e-4, "layers.3.mlp.weight")
		w.check(model.Save(filepath.Join(w.dir, "b"), "BF16"))
		root.run("add b m", command)
		modeltest.WantSame(t, filepath.Join(w.dir, "disk/current")+"/", filepath.Join(w.dir, "b"))
		// Of the 10 MiB, one differs. xfs_io counts sectors, and flags a shared extent with 0x2000.
		w.shell(`xfs_io -r -c 'fiemap -v' disk/current/model.safetensors | awk '$5 ~ /^0x2...$/ {n += $4} END {exit n < 8*2048}'`)
	}
}

func TestWritersOfOneHostNeedNoLinks(t *testing.T) {
	u := newWorkplace(t).lacking("renameat2:error=EINVAL", "linkat:error=EPERM")
	u.run("add a m:first")
	var writers sync.WaitGroup
	for i := range 4 {
		writers.Go(func() {
			if out, err := u.try(fmt.Sprint("tag m:first m:racer", i)); err != nil {
				t.Error(err, out)
			}
		})
	}
	writers.Wait()
	if out := u.run("ls m"); strings.Count(out, "racer") != 4 {
		t.Errorf("a tag was lost:\n%s", out)
	}
}

func TestDiskWithLinksAlone(t *testing.T) {
	u := newWorkplace(t).lacking("renameat2:error=EINVAL")
	if out := u.run("add a m:1"); strings.Contains(out, "one at a time") {
		t.Errorf("add warns for no reason:\n%s", out)
	}
}

func TestNoFlockAnywhere(t *testing.T) {
	for _, errno := range []string{"ENOSYS", "ENOLCK", "EOPNOTSUPP"} {
		t.Run(errno, func(t *testing.T) {
			u := newWorkplace(t).lacking("flock:error=" + errno)
			u.run("add a m:1")
			u.doesEverything()
		})
	}
}

func TestRootWritesForTheOwner(t *testing.T) {
	w := newWorkplace(t)
	owner, root := w.as(64001), w.as(0)
	w.shell("install -d -m 700 -o 64001 -g 64001 store")
	root.run("add a m:1", "repair")
	w.check(filepath.WalkDir(w.store, func(path string, e fs.DirEntry, err error) error {
		var stat syscall.Stat_t
		w.check(errors.Join(err, syscall.Stat(path, &stat)))
		if stat.Uid != 64001 || stat.Gid != 64001 {
			t.Errorf("%s belongs to %d:%d", path, stat.Uid, stat.Gid)
		}
		return nil
	}))
	owner.doesEverything()
}

func TestRootsLeftoversAreExplained(t *testing.T) {
	for _, left := range []string{"tmp", "packs", "names/*"} {
		t.Run(left, func(t *testing.T) {
			w := newWorkplace(t)
			owner := w.as(64001)
			owner.run("add a m:1")
			w.shell("chown -R 0:0 store/" + left)
			owner.followHint("add b m:2", "chown -R 64001:64001 "+w.store)
			owner.doesEverything()
		})
	}
}

func TestGroupSharesAStore(t *testing.T) {
	for _, mode := range []string{"770", "2770", "1770", "3770"} {
		t.Run(mode, func(t *testing.T) {
			w := newWorkplace(t)
			first, second := w.as(64001), w.as(64002)
			w.shell(fmt.Sprintf("install -d -m %s -g %d store", mode, teamGroup))
			first.run("add a m:1")
			w.shell("head -c 20000 a/model.safetensors | dd of=store/index.db conv=notrunc status=none")
			second.doesEverything()
			first.run("repair", "rm --all m n", "gc")
			if indexes, _ := filepath.Glob(filepath.Join(w.dir, "home*/.cache/mstore/indexes/*")); len(indexes) > 0 {
				t.Errorf("the members do not share the store's index: %v", indexes)
			}
		})
	}
}

func TestWhatShutsOutTheGroupIsExplained(t *testing.T) {
	w := newWorkplace(t)
	first, second := w.as(64001), w.as(64002)
	w.shell(fmt.Sprintf("install -d -m 2770 -g %d store", teamGroup))
	first.run("add a m:1")
	w.shell("chmod g-w store/names/*; chmod +t store/packs")
	second.followHint("rm --all m", "chgrp")
	second.run("rm --all m")
	second.followHint("gc", "chmod -R -t")
	second.run("gc")
}
