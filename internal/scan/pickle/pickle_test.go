package pickle

import (
	"errors"
	"reflect"
	"strings"
	"testing"
)

func decode(text string) (Pickle, error) {
	return NewDecoder(strings.NewReader(text), int64(len(text))).Decode()
}

func seq(items ...Value) *Seq { return &Seq{Items: items} }

func valueCases() map[string]Value {
	long := strings.Repeat("x", maxString)
	return map[string]Value{
		"\x80\x02N.":                    Opaque{},
		"G12345678.":                    Opaque{},
		"\x8a\x09123456789.":            Opaque{},
		"\x8a\x00.":                     Int(0),
		"\x8a\x02\x00\xff.":             Int(-256),
		"\x8a\x05\x00\x00\x00\x00\x01.": Int(1 << 32),
		"J\xff\xff\xff\xff.":            Int(-1),
		"M\x01\x02.":                    Int(513),
		"(I01\nL5L\n\x89t.":             seq(Int(1), Int(5), Int(0)),
		"]K\x01a(K\x02U\x01ae.":         seq(Int(1), Int(2), String("a")),
		"K\x01K\x0202\x86.":             seq(Int(1), Int(1)),
		"}(K\x01NK\x02Nu.":              &Dict{Entries: []Entry{{Int(1), Opaque{}}, {Int(2), Opaque{}}}},
		"K\x07q\x050h\x05Q.":            &Persistent{ID: Int(7)},
		"\x80\x04\x95........\x8c\x01a\x94\x8c\x01b\x94\x93h\x01\x86.":          seq(Global{"a", "b"}, String("b")),
		"cos\nsystem\nU\x02ls\x85RK\x01b.":                                      &Object{Func: Global{"os", "system"}, Args: seq(String("ls")), State: Int(1)},
		"X\x00\x00\x02\x00" + long + strings.Repeat("y", 1<<17-maxString) + ".": String(long),
	}
}

func TestValues(t *testing.T) {
	for text, want := range valueCases() {
		if got, err := decode(text); err != nil || !reflect.DeepEqual(got.Root, want) {
			t.Errorf("%.60q: got %.60v, %v", text, got.Root, err)
		}
		for n := range min(len(text), 100) {
			if _, err := decode(text[:n]); !errors.Is(err, ErrTruncated) {
				t.Errorf("%q: got %v, want ErrTruncated", text[:n], err)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]error{
		".":                                    ErrFormat,
		"N(.":                                  ErrFormat,
		"Nt.":                                  ErrFormat,
		"\x00":                                 ErrFormat,
		"\x80\x06N.":                           ErrFormat,
		"h\x00.":                               ErrFormat,
		"NNa.":                                 ErrFormat,
		"NNb.":                                 ErrFormat,
		"}(Nu.":                                ErrFormat,
		"NN\x93.":                              ErrFormat,
		"\x8e\xff\xff\xff\xff\xff\xff\xff\xff": ErrTruncated,
		"Nr\x00\x00\x10\x00.":                  ErrLimit,
		"c" + strings.Repeat("x", maxString+1): ErrLimit,
		strings.Repeat("(", maxStack+1):        ErrLimit,
		"N" + strings.Repeat("\x85", maxContainers+1): ErrLimit,
	} {
		if _, err := decode(text); !errors.Is(err, want) {
			t.Errorf("%.40q: got %v, want %v", text, err, want)
		}
	}
}

func TestPicklesEndToEnd(t *testing.T) {
	const text = "K\x01q\x00.h\x00."
	d := NewDecoder(strings.NewReader(text), int64(len(text)))
	if p, err := d.Decode(); err != nil || p.Root != Int(1) || d.Offset() != 5 {
		t.Fatalf("got %v, %v at %d", p, err, d.Offset())
	}
	if _, err := d.Decode(); !errors.Is(err, ErrFormat) {
		t.Errorf("the memo outlived its pickle: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for text := range valueCases() {
		f.Add(text[:min(len(text), 100)])
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := decode(text)
		known := errors.Is(err, ErrFormat) || errors.Is(err, ErrTruncated) || errors.Is(err, ErrLimit)
		if (p.Root == nil) != known {
			t.Fatalf("got %T, %v", p.Root, err)
		}
	})
}
