package stamp

import (
	"os"
	"os/exec"
	"testing"
)

func TestEnded(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	alive, dead := Now(), Now()
	dead.PID = child.Process.Pid
	elsewhere := dead
	elsewhere.Host = "another"
	if alive.Ended() || !dead.Ended() || elsewhere.Ended() {
		t.Errorf("ended: this process %v, a finished one %v, one on another host %v", alive.Ended(), dead.Ended(), elsewhere.Ended())
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Now().String())
	f.Fuzz(func(t *testing.T, text string) {
		if s, ok := Parse(text); ok {
			if again, _ := Parse(s.String()); again != s {
				t.Fatalf("%q reads as %v, and then as %v", text, s, again)
			}
		}
	})
}
