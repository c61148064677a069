//go:build linux || darwin

package httpd

import (
	"crypto/tls"
	"net"

	"golang.org/x/sys/unix"
)

// limitUnsent keeps the kernel from queueing megabytes for each slow client. What is
// in flight does not count, so a long link is as fast as before.
func limitUnsent(conn net.Conn) {
	const limit = 256 << 10
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil { // without it, only memory is at stake
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, limit) })
	}
}
