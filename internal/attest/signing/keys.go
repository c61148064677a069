package signing

import (
	"crypto"
	"crypto/ecdsa"
	_ "crypto/sha256" // for hashOf
	_ "crypto/sha512"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

const (
	makePrivate = "make a key with `openssl ecparam -name prime256v1 -genkey -noout -out key.pem`"
	makePublic  = "give the signer's public key; `openssl ec -in key.pem -pubout` prints it"
)

var errNotECDSA = errors.New("it is not an ECDSA key on P-256, P-384 or P-521, which are all that model signing allows")

// hashOf returns the hash that goes with the key's curve, or 0.
func hashOf(key *ecdsa.PublicKey) crypto.Hash {
	return map[int]crypto.Hash{256: crypto.SHA256, 384: crypto.SHA384, 521: crypto.SHA512}[key.Params().BitSize]
}

// hintOf names a key in a bundle. It is the hash of the PEM text, not of the DER.
func hintOf(key *ecdsa.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return merkle.Sum(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})).String(), err
}

// ReadPrivateKey reads an unencrypted ECDSA key in PEM, as SEC 1 or PKCS #8.
func ReadPrivateKey(path string) (*ecdsa.PrivateKey, error) {
	return readKey(path, "private", makePrivate, parsePrivateKey)
}

// ReadPublicKey reads an ECDSA public key in PEM.
func ReadPublicKey(path string) (*ecdsa.PublicKey, error) {
	return readKey(path, "public", makePublic, parsePublicKey)
}

// readKey never quotes the file, which may be a secret whatever it was given as.
func readKey[Key any](path, kind, hint string, parse func(*pem.Block) (*Key, error)) (*Key, error) {
	data, _, err := manifest.ReadText(path, manifest.MaxKeySize, "a key")
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("it has no PEM block that holds a %s key", kind)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, strings.ToUpper(kind)+" KEY") {
			var key *Key
			key, err = parse(block)
			if err == nil {
				return key, nil
			}
			break
		}
	}
	return nil, fault.WithHint(fault.Errorf(fault.ErrUsage, "%s cannot be used as a %s key: %w", path, kind, err), hint)
}

func parsePrivateKey(block *pem.Block) (key *ecdsa.PrivateKey, err error) {
	switch {
	case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
		return nil, fault.WithHint(errors.New("it is encrypted"), "let openssl decrypt it on the way: --key <(openssl ec -in key.pem)")
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	case block.Type == "PRIVATE KEY":
		var parsed any
		parsed, err = x509.ParsePKCS8PrivateKey(block.Bytes)
		key, _ = parsed.(*ecdsa.PrivateKey)
	case block.Type == "OPENSSH PRIVATE KEY":
		err = errors.New("it is in OpenSSH's own format")
	}
	if err == nil && (key == nil || hashOf(&key.PublicKey) == 0) {
		err = errNotECDSA
	}
	return key, err
}

func parsePublicKey(block *pem.Block) (*ecdsa.PublicKey, error) {
	if block.Type != "PUBLIC KEY" {
		return nil, errNotECDSA
	}
	parsed, err := x509.ParsePKIXPublicKey(block.Bytes)
	key, _ := parsed.(*ecdsa.PublicKey)
	if err == nil && (key == nil || hashOf(key) == 0) {
		err = errNotECDSA
	}
	return key, err
}
