package scripttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"

	"github.com/rogpeppe/go-internal/testscript"
)

// keypair NAME [384|521] writes a new ECDSA key as NAME.pem and NAME.pub. The default curve is P-256.
func keyPair(ts *testscript.TestScript, _ bool, args []string) {
	curves := map[string]elliptic.Curve{"": elliptic.P256(), "384": elliptic.P384(), "521": elliptic.P521()}
	key, err := ecdsa.GenerateKey(curves[append(args, "")[1]], rand.Reader)
	ts.Check(err)
	private, err := x509.MarshalECPrivateKey(key)
	ts.Check(err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".pem"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}), 0o600))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]+".pub"), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o666))
}
