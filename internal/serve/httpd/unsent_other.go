//go:build !linux && !darwin

package httpd

import "net"

func limitUnsent(net.Conn) {}
