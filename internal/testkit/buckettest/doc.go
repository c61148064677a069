// Package buckettest counts the requests and the bytes that commands cost on a mock of S3, at small sizes.
// The benchmarks in bench/ show the same at large ones.
package buckettest
