module mstore/internal/testkit/scripttest

go 1.26.0

require github.com/rogpeppe/go-internal v1.16.0

require (
	github.com/adrg/xdg v0.5.3 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/minio/sha256-simd v1.0.1 // indirect
	github.com/stretchr/testify v1.12.1 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/tools v0.53.0 // indirect
)

require mstore v0.0.0

replace mstore => ../../..
