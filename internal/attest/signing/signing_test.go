package signing

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func fixedKey(curve elliptic.Curve, seed byte) *ecdsa.PrivateKey {
	raw := make([]byte, (curve.Params().BitSize+7)/8)
	raw[5] = seed
	return must(ecdsa.ParseRawPrivateKey(curve, raw))
}

func describe(paths ...string) *manifest.Manifest {
	m := &manifest.Manifest{Format: "mstore-manifest-1", Scheme: 1, Root: merkle.ID{1}}
	for _, p := range paths {
		m.Files = append(m.Files, manifest.File{Path: p, Size: 1, SHA256: merkle.Sum([]byte(p))})
	}
	return m
}

func sign(m *manifest.Manifest, key *ecdsa.PrivateKey) []byte {
	data, _, err := Sign(m, "model", false, key)
	return must(data, err)
}

func payloadOf(data []byte) []byte {
	var b bundle
	return must(&b, json.Unmarshal(data, &b)).Envelope.Payload
}

func TestRoundTrip(t *testing.T) {
	m := describe("a", "b/c")
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		key := fixedKey(curve, 1)
		data := sign(m, key)
		if c := must(Open(data, &key.PublicKey)); !reflect.DeepEqual(c.Files, m.Files) || c.Root != m.Root || !bytes.Equal(data, sign(m, key)) {
			t.Errorf("%s: claims %+v, or signs differently each time", curve.Params().Name, c)
		}
		if _, err := Open(data, &fixedKey(curve, 2).PublicKey); !errors.Is(err, ErrRejected) || !strings.Contains(err.Error(), "another key") {
			t.Errorf("another key: %v", err)
		}
	}
}

func TestAlteredPayloadIsRejected(t *testing.T) {
	key := fixedKey(elliptic.P256(), 1)
	var b bundle
	must(0, json.Unmarshal(sign(describe("a"), key), &b))
	b.Envelope.Payload = payloadOf(sign(describe("b"), key))
	if _, err := Open(must(json.Marshal(b)), &key.PublicKey); !errors.Is(err, ErrRejected) {
		t.Errorf("got %v", err)
	}
}

func TestGitFilesAreNotSigned(t *testing.T) {
	key := fixedKey(elliptic.P256(), 1)
	data, unsigned, err := Sign(describe(".gitattributes", ".github/ci.yml", "a", "sub/.gitignore"), "model", false, key)
	c := must(Open(must(data, err), &key.PublicKey))
	if len(unsigned) != 2 || len(c.Files) != 2 || !c.Root.IsZero() || !c.LeavesOut(".github/other") || c.LeavesOut(".githubx") {
		t.Errorf("left out %q, and claims %+v", unsigned, c)
	}
}

func TestFolderNameNeedNotBeUTF8(t *testing.T) {
	if _, _, err := Sign(describe("a"), "mod\xe8le", false, fixedKey(elliptic.P256(), 1)); err != nil {
		t.Error(err)
	}
}

func TestSignedButUnusableStatements(t *testing.T) {
	key := fixedKey(elliptic.P256(), 1)
	payload := string(payloadOf(sign(describe("a", "b"), key)))
	for _, c := range [][3]string{
		{`"files","hash`, `"shards","hash`, "only whole files"},
		{`signature/v1.0`, `Digests/v0.1`, "of type"},
		{`"name":"a"`, `"name":"../a"`, "inside the folder"},
		{`"path":"a"`, `"path":"aa"`, "disagree"},
		{merkle.Sum([]byte("a")).String(), merkle.Sum(nil).String(), "subject"},
	} {
		data := must(seal([]byte(strings.Replace(payload, c[0], c[1], 1)), key))
		if _, err := Open(data, &key.PublicKey); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v", c, err)
		}
	}
}

func TestKeyFiles(t *testing.T) {
	key := fixedKey(elliptic.P256(), 1)
	block := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "key.pem")
		return must(path, os.WriteFile(path, []byte(text), 0o600))
	}
	sec1, public := block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(key))), block("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(&key.PublicKey)))
	for _, text := range []string{
		sec1, block("EC PARAMETERS", []byte{6}) + sec1, "\uFEFF" + strings.ReplaceAll(sec1, "\n", "\r\n"),
		block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	} {
		if got, err := ReadPrivateKey(file(text)); err != nil || !got.Equal(key) {
			t.Errorf("%q: %v", text, err)
		}
	}
	for want, text := range map[string]string{
		"encrypted":    block("ENCRYPTED PRIVATE KEY", []byte{1}),
		"not an ECDSA": block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, 32))))),
		"P-256":        block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(fixedKey(elliptic.P224(), 1)))),
		"no PEM block": public,
	} {
		if _, err := ReadPrivateKey(file(text)); err == nil || !strings.Contains(err.Error(), want) || fault.Hint(err) == "" {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if got, err := ReadPublicKey(file(public)); err != nil || !got.Equal(&key.PublicKey) {
		t.Errorf("the public key: %v", err)
	}
	if _, err := ReadPublicKey(file(sec1)); !errors.Is(err, fault.ErrUsage) {
		t.Errorf("a private key as the public one: %v", err)
	}
	if _, err := ReadPublicKey(file(block("RSA PUBLIC KEY", []byte{1}))); !errors.Is(err, errNotECDSA) {
		t.Errorf("an RSA key: %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	key := fixedKey(elliptic.P256(), 1)
	data := sign(describe("a", "b"), key)
	signed := payloadOf(data)
	f.Add(data)
	f.Add(signed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Open(data, &key.PublicKey); err == nil && !bytes.Equal(payloadOf(data), signed) {
			t.Fatalf("accepted %q", data)
		}
		if c, err := parseStatement(data); err == nil && len(c.Files) == 0 {
			t.Fatalf("a claim of nothing: %q", data)
		}
	})
}
