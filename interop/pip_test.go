//go:build interop

package interop

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// TestPip installs the Python package in each way that a user can, from a copy of the working tree.
func TestPip(t *testing.T) {
	clone := commitWorkingTree(t)
	commit := asUser(t, clone, "git describe --always")

	t.Run("wheel", func(t *testing.T) {
		asUser(t, clone, `make dist VERSION=v1.2.0 PLATFORMS="$1"`, runtime.GOOS+"/"+runtime.GOARCH)
		wheel := asUser(t, clone, `cd dist; sha256sum -c --quiet SHA256SUMS; echo "$PWD/$(grep -o 'mstore-.*whl' SHA256SUMS)"`)
		checkWheel(t, wheel)

		dir := newVenv(t)
		asUser(t, dir, `PATH=/nowhere venv/bin/pip install --no-compile "$1"`, wheel)
		checkInstalled(t, dir, "v1.2.0", "1.2.0")

		asUser(t, dir, `venv/bin/pip install --no-deps --target target "$1"`, wheel)
		checkFinds(t, dir, "target", "target/bin/mstore")

		// pip takes --user only in a venv that can see outside itself.
		asUser(t, dir, `venv/bin/pip uninstall -y mstore
			python3 -m venv --system-site-packages --without-pip venv
			venv/bin/pip install --no-deps --user "$1"`, wheel)
		checkFinds(t, dir, "", "user/bin/mstore")
	})

	dir := newVenv(t)
	t.Run("git URL", func(t *testing.T) {
		asUser(t, dir, `venv/bin/pip install --no-compile "git+file://$1"`, clone)
		checkInstalled(t, dir, commit, "0.0.0+g"+commit)
	})

	// The rest share one copy of the build backend, to be quick.
	asUser(t, dir, "venv/bin/pip install --no-compile hatchling editables")
	t.Run("editable", func(t *testing.T) {
		asUser(t, clone, "git tag v1.2.0; echo >>go.sum; mkdir bin; touch bin/mstore")
		asUser(t, dir, `venv/bin/pip install --no-build-isolation -e "$1"`, clone)
		checkInstalled(t, dir, "v1.2.0-dirty", "1.2.0+dirty")
		asUser(t, dir, `venv/bin/python -c 'import mstore; print(mstore.__file__)' | grep -F "$1"`, clone)
	})

	t.Run("no Go", func(t *testing.T) {
		out := asUser(t, dir, `if PATH=/nowhere venv/bin/pip install --no-build-isolation "$1" 2>&1; then exit 1; fi`, clone)
		if !strings.Contains(out, "needs Go") || strings.Contains(out, "Traceback") {
			t.Errorf("pip says:\n%s", out)
		}
	})

	t.Run("versions", func(t *testing.T) {
		for described, want := range map[string]string{
			"v1.2.0-3-g1a2b3c4-dirty":  "1.2.0+3.g1a2b3c4.dirty",
			"v2.0.0-rc.1":              "2.0.0rc1",
			"1.2.0+3.g1a2b3c4":         "1.2.0+3.g1a2b3c4",
			"0012345":                  "0.0.0+g0012345",
			"1234a56-dirty":            "0.0.0+g1234a56.dirty",
			"nightly/x_y-12-g1a2b3c4d": "0.0.0+nightly.x.y.12.g1a2b3c4d",
		} {
			if got := asUser(t, clone, `MSTORE_DIST_VERSION=$1 "$2/venv/bin/python" -m hatchling version`, described, dir); got != want {
				t.Errorf("%s becomes %s, want %s", described, got, want)
			}
		}
	})
}

// commitWorkingTree returns a new repository of the files as they are now, whatever state the checkout is in.
func commitWorkingTree(t *testing.T) string {
	clone := t.TempDir()
	asUser(t, "..", `git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -x -C "$1"`, clone)
	asUser(t, clone, `export GIT_CONFIG_GLOBAL=/dev/null
		git init; git add -A; git -c user.name=Test -c user.email=test@example.com commit -m Test`)
	return clone
}

// newVenv returns a new folder, with an empty virtual environment called venv in it.
func newVenv(t *testing.T) string {
	dir := t.TempDir()
	asUser(t, dir, "python3 -m venv venv")
	return dir
}

// asUser runs a script in dir, and returns its output. pip's --user installs into dir/user.
// Go's and pip's settings pass through, but none that would lead Python, git or make back to this checkout.
func asUser(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	cmd.Env = slices.DeleteFunc(cmd.Environ(), regexp.MustCompile(`^(MSTORE_|PYTHON|MAKE|GIT_DIR=|GIT_INDEX_FILE=|GIT_WORK_TREE=)`).MatchString)
	cmd.Env = append(cmd.Env, "PYTHONUSERBASE="+filepath.Join(dir, "user"),
		"GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath") // so that Go's cache serves a copy in a new folder
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func checkWheel(t *testing.T, path string) {
	wheel, err := zip.OpenReader(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = wheel.Close() }()
	var names, large []string
	for _, file := range wheel.File {
		names = append(names, file.Name)
		if file.UncompressedSize64 > 1<<20 {
			large = append(large, file.Name)
		}
	}
	if !slices.Equal(large, []string{"mstore-1.2.0.data/scripts/mstore"}) {
		t.Errorf("the large files are %q, want the binary alone", large)
	}
	for _, want := range []string{"mstore/py.typed", "mstore-1.2.0.dist-info/extra_metadata/licenses/go/LICENSE"} {
		if !slices.Contains(names, want) {
			t.Errorf("the wheel lacks %s", want)
		}
	}
}

// checkInstalled uses the package in dir's venv, which is not activated, while another mstore is on the PATH.
func checkInstalled(t *testing.T, dir, binaryVersion, packageVersion string) {
	checkFinds(t, dir, "", "venv/bin/mstore")
	readme, err := os.ReadFile("../README.md")
	example := regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(readme)
	if example == nil {
		t.Fatalf("the README has no Python example (%v)", err)
	}
	for _, check := range []struct{ script, want string }{
		{`rm -rf models; venv/bin/python -c "$1"`, "[2. 2. 1.]"},
		{". venv/bin/activate; mstore --version", "mstore version " + binaryVersion},
		{"head -c 4 venv/bin/mstore", "\x7fELF"},
		{`venv/bin/python -c 'import importlib.metadata as m; print(m.version("mstore"))'`, packageVersion},
		{`venv/bin/python -c 'import importlib.util as u; print(u.find_spec("torch"))'`, "None"},
		{`venv/bin/python -c 'import importlib.metadata as m; print(m.entry_points(group="fsspec.specs")["mstore"].value)'`, "mstore.fsspec:FileSystem"},
	} {
		if got := asUser(t, dir, check.script, string(example[1])); got != check.want {
			t.Errorf("%s prints %q, want %q", check.script, got, check.want)
		}
	}
}

func checkFinds(t *testing.T, dir, pythonPath, binary string) {
	t.Helper()
	got := asUser(t, dir, `PYTHONPATH=$1 venv/bin/python -c 'import mstore; print(mstore.find_binary())'`, pythonPath)
	if want := asUser(t, dir, `realpath -e "$1"`, binary); got != want {
		t.Errorf("the package finds %s, want %s", got, want)
	}
}
