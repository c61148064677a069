package scripttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"mstore/internal/testkit/modeltest"
)

func commands() map[string]func(*testscript.TestScript, bool, []string) {
	return map[string]func(*testscript.TestScript, bool, []string){
		"model": model, "exits": exits, "json": checkJSON, "keep": keep, "same": same, "flipbyte": flipByte, "truncate": truncate, "damage": damage,
		"serve": serve, "start": start, "await": await, "get": get, "proxy": proxy, "certificate": certificate, "keypair": keyPair, "merged": merged,
	}
}

func number(ts *testscript.TestScript, s string) float64 {
	n, err := strconv.ParseFloat(s, 64)
	ts.Check(err)
	return n
}

// model DIR SEED [STEP...] saves a BF16 model of about 2.5 MB. The steps, in
// order, are tune (a fine-tune), step (a training step), only=NAME (a fine-tune of
// one tensor), rename, transpose, f32 (the same values, saved wide), and int8 or q8 (quantised).
func model(ts *testscript.TestScript, _ bool, args []string) {
	m, dtype := modeltest.New(uint64(number(ts, args[1])), 2, 600), "BF16"
	quantisers := map[string]modeltest.Quantiser{"int8": modeltest.Int8, "q8": modeltest.Q8}
	for i, step := range args[2:] {
		switch name, only := strings.CutPrefix(step, "only="); {
		case only:
			m = m.Tune(uint64(i), 2e-4, name)
		case step == "tune":
			m = m.Tune(uint64(i), 2e-4)
		case step == "step":
			m = m.Tune(uint64(i), 2e-7)
		case step == "rename":
			m = m.Renamed("net.")
		case step == "transpose":
			m = m.Transposed()
		case quantisers[step] != nil && step == args[len(args)-1]:
			ts.Check(m.SaveQuantised(ts.MkAbs(args[0]), quantisers[step]))
			return
		case step == "f32":
			m, dtype = m.Rounded(), "F32"
		default:
			ts.Fatalf("unknown step %q", step)
		}
	}
	ts.Check(m.Save(ts.MkAbs(args[0]), dtype))
}

// exits CODE PROGRAM [ARG...] runs a program, and demands that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// field returns the value at a path such as versions.0.root in the last stdout. "len" is a list's length.
func field(ts *testscript.TestScript, path string) string {
	value := json.RawMessage(ts.ReadFile("stdout"))
	for key := range strings.SplitSeq(path, ".") {
		var object map[string]json.RawMessage
		var list []json.RawMessage
		i, notIndex := strconv.Atoi(key)
		switch {
		case json.Unmarshal(value, &object) == nil && object[key] != nil:
			value = object[key]
		case json.Unmarshal(value, &list) == nil && list != nil && key == "len":
			value = fmt.Append(nil, len(list))
		case notIndex == nil && i < len(list):
			value = list[i]
		default:
			ts.Fatalf("the output has no %s", path)
		}
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return string(value)
	}
	return s
}

// json PATH ==|<|> VALUE checks a field of the last stdout.
func checkJSON(ts *testscript.TestScript, negate bool, args []string) {
	got := field(ts, args[0])
	ok := got == args[2]
	switch args[1] {
	case "<":
		ok = number(ts, got) < number(ts, args[2])
	case ">":
		ok = number(ts, got) > number(ts, args[2])
	}
	if ok == negate {
		ts.Fatalf("%s is %s", args[0], got)
	}
}

// keep VARIABLE [PATH] sets a variable to a field of the last stdout, or to all of it.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	if len(args) == 1 {
		ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
	} else {
		ts.Setenv(args[0], field(ts, args[1]))
	}
}

// same DIR DIR checks that two folders have the same files with the same bytes.
func same(ts *testscript.TestScript, negate bool, args []string) {
	a, err := modeltest.Sums(ts.MkAbs(args[0]))
	ts.Check(err)
	b, err := modeltest.Sums(ts.MkAbs(args[1]))
	ts.Check(err)
	if maps.Equal(a, b) == negate {
		ts.Fatalf("%s has %v, and %s has %v", args[0], a, args[1], b)
	}
}

// edit applies change to every file that matches a glob, with an offset that counts from the end if negative.
func edit(ts *testscript.TestScript, args []string, change func(data []byte, offset int) []byte) {
	paths, _ := filepath.Glob(ts.MkAbs(args[0]))
	if len(paths) == 0 {
		ts.Fatalf("no file matches %s", args[0])
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		ts.Check(err)
		ts.Check(os.WriteFile(path, change(data, (len(data)+int(number(ts, args[1])))%len(data)), 0o666))
	}
}

// flipbyte GLOB OFFSET flips one bit in each file.
func flipByte(ts *testscript.TestScript, _ bool, args []string) {
	edit(ts, args, func(data []byte, offset int) []byte {
		data[offset] ^= 1
		return data
	})
}

// truncate GLOB OFFSET cuts each file short.
func truncate(ts *testscript.TestScript, _ bool, args []string) {
	edit(ts, args, func(data []byte, offset int) []byte { return data[:offset] })
}
