package main

import (
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"mstore/internal/lib/fault"
)

// readToken returns the token in a file, or "" for no file. No error shows its content.
func readToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fault.WithHint(fmt.Errorf("token: %w", err), "name a file that holds the token, and that you may read")
	}
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what is left is checked next
	return checkToken(path, string(data))
}

func checkToken(from, text string) (string, error) {
	token := strings.TrimSpace(text)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		err := fmt.Errorf("%s does not hold a token, which is one word of printable ASCII", from)
		return "", fault.WithHint(err, `make one with: echo "hf_$(openssl rand -hex 32)"`)
	}
	return token, nil
}

// readCAs returns the system's CAs and those in a file, or nil for no file.
func readCAs(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.WithHint(fmt.Errorf("CA: %w", err), "name a PEM file that you may read")
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	if !pool.AppendCertsFromPEM(data) {
		return nil, fault.WithHint(fmt.Errorf("%s holds no certificate", path), "give the CA's certificate in PEM form")
	}
	return pool, nil
}
