package scripttest

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// serve VARIABLE [FLAG...] runs `mstore serve` on loopback until the script ends,
// and sets the variable to its URL. It logs to VARIABLE.log, and VARIABLE.pid has its process ID.
func serve(ts *testscript.TestScript, _ bool, args []string) {
	start(ts, false, append([]string{args[0], "mstore", "serve", "-q", "--listen", "127.0.0.1:0"}, args[1:]...))
	await(ts, false, []string{args[0] + ".out", "\n"})
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile(args[0]+".out")))
}

// start NAME PROGRAM [ARG...] runs a program until the script ends. Unlike with
// testscript's &, its output can be read meanwhile, in NAME.out and NAME.log.
func start(ts *testscript.TestScript, _ bool, args []string) {
	name := ts.MkAbs(args[0])
	ts.Check(ts.Exec("sh", append([]string{"-c", `"$@" >"$0.out" 2>"$0.log" & echo $! >"$0.pid"`, name}, args[1:]...)...))
	ts.Defer(func() { _ = ts.Exec("sh", "-c", `kill -9 $(cat "$0.pid")`, name) })
}

// await FILE PATTERN waits until a file matches a regular expression.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[1])
	for end := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if data, _ := os.ReadFile(ts.MkAbs(args[0])); pattern.Match(data) {
			return
		} else if time.Now().After(end) {
			ts.Fatalf("%s never matched; it holds %q", args[0], data)
		}
	}
}

// get URL [TOKEN] prints the status and the body of an HTTP GET.
func get(ts *testscript.TestScript, _ bool, args []string) {
	req, err := http.NewRequest(http.MethodGet, args[0], nil)
	ts.Check(err)
	if len(args) > 1 {
		req.Header.Set("Authorization", "Bearer "+args[1])
	}
	response, err := http.DefaultClient.Do(req)
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), io.MultiReader(strings.NewReader(response.Status+"\n"), response.Body))
	ts.Check(err)
}

// certificate CERT KEY writes a self-signed certificate for 127.0.0.1, and its key.
func certificate(ts *testscript.TestScript, _ bool, args []string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	ts.Check(err)
	for i, block := range []*pem.Block{{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}, {Type: "PRIVATE KEY", Bytes: key}} {
		ts.Check(os.WriteFile(ts.MkAbs(args[i]), pem.EncodeToMemory(block), 0o600))
	}
}
