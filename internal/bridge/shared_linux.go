package bridge

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"mstore/internal/lib/fault"
)

// mapShared maps the next file whose descriptor arrives over socket.
func mapShared(socket *os.File, size int64) ([]byte, error) {
	fd, err := receiveDescriptor(socket)
	if err != nil {
		return nil, fmt.Errorf("receive shared memory: %w", err)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	if size <= 0 || size > stat.Size {
		return nil, fault.Errorf(fault.ErrUsage, "shared memory of %d bytes cannot be a region of %d", stat.Size, size)
	}
	return unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

// receiveDescriptor does not wait: a descriptor is sent before the request that names it.
func receiveDescriptor(socket *os.File) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(int(socket.Fd()), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) != 1 {
		return 0, errors.Join(errors.New("no descriptor came"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return 0, errors.Join(errors.New("not one descriptor came"), err)
	}
	return fds[0], nil
}

func unmapShared(data []byte) error { return unix.Munmap(data) }
