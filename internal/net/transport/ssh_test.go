package transport

import (
	"os/exec"
	"os/user"
	"testing"
)

func TestShellSeesThePathThatWasMeant(t *testing.T) {
	me, err := user.Current()
	if _, noShell := exec.LookPath("sh"); err != nil || noShell != nil {
		t.Skip("this needs a shell, and a user with a name")
	}
	t.Setenv("HOME", "/the home")
	cases := map[string]string{
		"": ".", "~": "/the home/.", "~/a b": "/the home/a b", "~/#x": "/the home/#x", "~" + me.Username + "/x y": me.HomeDir + "/x y",
	}
	for _, literal := range []string{"#x", "=ls", "a/~/b", "./~x", "~$(id)/x", "~+/x", "it's; $HOME *", "a\nb", "{a,b}", "-x"} {
		cases[literal] = literal
	}
	for path, want := range cases {
		got, err := exec.Command("sh", "-c", "printf %s "+quotePath(path)).Output()
		if err != nil || string(got) != want {
			t.Errorf("%q arrives as %q (%v)", path, got, err)
		}
	}
}
