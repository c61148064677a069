package tarball

import (
	"archive/tar"
	"bytes"
	"slices"
	"strings"
	"testing"

	"mstore/internal/testkit/containertest"
)

// archiveOf gives each regular file its own index as content.
func archiveOf(t testing.TB, format tar.Format, headers ...tar.Header) string {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for i, h := range headers {
		var data []byte
		if h.Typeflag == 0 {
			data = []byte{byte('0' + i)}
		}
		h.Format, h.Size = format, int64(len(data))
		if err := w.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write(data); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.String()
}

func TestRead(t *testing.T) {
	long := strings.Repeat("folder/", 20) + "w"
	for _, format := range []tar.Format{tar.FormatUSTAR, tar.FormatPAX, tar.FormatGNU} {
		file := archiveOf(t, format,
			tar.Header{Name: "./step-1/", Typeflag: tar.TypeDir}, tar.Header{Name: "./step-1/a"}, tar.Header{Name: "step-1/" + long},
			tar.Header{Name: "link", Linkname: "a", Typeflag: tar.TypeSymlink}, tar.Header{Name: "/../step-1/a"})
		members, err := Read(strings.NewReader(file), int64(len(file)))
		var got []string
		for _, m := range members {
			got = append(got, m.Path, file[m.Offset:][:m.Size])
		}
		if err != nil || !HasMagic([]byte(file)) || !slices.Equal(got, []string{long, "2", "a", "4"}) {
			t.Errorf("%v: got %q and %v", format, got, err)
		}
	}
}

func TestBrokenAndHugeArchivesAreRefused(t *testing.T) {
	one := containertest.Tar("a", "content")
	for want, file := range map[string]string{
		"cut short": one[:515],
		"invalid":   one[:1024] + strings.Repeat("x", 512),
		"members":   strings.Repeat(one[:1024], maxMembers+1),
	} {
		if _, err := Read(strings.NewReader(file), int64(len(file))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	long := tar.Header{Name: strings.Repeat("x", 200)}
	containertest.Fuzz(f, func(t *testing.T, file string) {
		members, _ := Read(strings.NewReader(file), int64(len(file)))
		var end int64
		for _, m := range members {
			if m.Path == "" || m.Offset < end || m.Size < 0 || m.Size > int64(len(file))-m.Offset {
				t.Fatalf("got %+v from %q", m, file)
			}
			end = m.Offset + m.Size
		}
	}, containertest.Tar("a", "1", "b", "2"), archiveOf(f, tar.FormatPAX, long), archiveOf(f, tar.FormatGNU, long))
}
