// Command instructions counts the arm64 instructions that the codec takes for a chunk,
// with its NEON kernels and without. It needs Linux and qemu-user, and no Arm processor:
//
//	go run ./bench/instructions [-run REGEXP] [-functions]
//
// It builds itself for arm64, runs that under qemu, and adds up qemu's log of the blocks
// of code that ran, which takes a few minutes. Each job runs twice and the second is counted,
// so buffers and tables are ready.
package main

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
)

func main() {
	log.SetFlags(0)
	only := flag.String("run", "", "count only the jobs whose names match this regular expression")
	functions := flag.Bool("functions", false, "list the functions that take the most instructions")
	guest := flag.Bool("guest", false, "do the jobs on standard input, as the copy under qemu does")
	flag.Parse()
	var err error
	if *guest {
		err = doJobs()
	} else {
		err = compare(*only, *functions)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func compare(only string, functions bool) error {
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	jobs := slices.DeleteFunc(allJobs(), func(j job) bool { return !pattern.MatchString(j.Name) })
	portable, err := count(jobs, "noasm")
	if err != nil {
		return err
	}
	neon, err := count(jobs, "")
	if err != nil {
		return err
	}
	fmt.Printf("%-28s %9s %9s %6s\n", "instructions per byte", "portable", "NEON", "share")
	for i, j := range jobs {
		size := float64(len(j.Plain.Data))
		without, with := portable[i].total()/size, neon[i].total()/size
		fmt.Printf("%-28s %9.2f %9.2f %6.3f\n", j.Name, without, with, with/without)
		if functions {
			portable[i].print("portable", size)
			neon[i].print("NEON", size)
		}
	}
	return nil
}

// A profile has the instructions that each function took.
type profile map[string]float64

func (p profile) total() (sum float64) {
	for _, n := range p {
		sum += n
	}
	return sum
}

func (p profile) print(build string, size float64) {
	for _, name := range slices.SortedFunc(maps.Keys(p), func(a, b string) int { return cmp.Compare(p[b], p[a]) }) {
		if p[name] >= p.total()/100 {
			fmt.Printf("    %-8s %6.3f %s\n", build, p[name]/size, filepath.Base(name))
		}
	}
}

// count returns a profile of each job, in a build with the given tags.
func count(jobs []job, tags string) ([]profile, error) {
	dir, err := os.MkdirTemp("", "instructions")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "guest")
	build := exec.Command("go", "build", "-tags", tags, "-o", program, "mstore/bench/instructions")
	build.Env, build.Stderr = append(os.Environ(), "GOARCH=arm64", "CGO_ENABLED=0"), os.Stderr
	if err := build.Run(); err != nil {
		return nil, fmt.Errorf("build for arm64: %w", err)
	}

	var input bytes.Buffer
	if err := gob.NewEncoder(&input).Encode(jobs); err != nil {
		return nil, err
	}
	// Without nochain, qemu would go from block to block and not log it.
	qemu := exec.Command("qemu-aarch64", "-d", "in_asm,exec,nochain", "-D", "/dev/stdout", program, "-guest")
	qemu.Env, qemu.Stdin, qemu.Stderr = append(os.Environ(), "GODEBUG=asyncpreemptoff=1"), &input, os.Stderr
	trace, err := qemu.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := qemu.Start(); err != nil {
		return nil, err
	}
	profiles, err := readTrace(trace)
	if err := errors.Join(err, trace.Close(), qemu.Wait()); err != nil {
		return nil, fmt.Errorf("run under qemu: %w", err)
	}
	if len(profiles) != len(jobs) {
		return nil, fmt.Errorf("qemu's log shows %d of %d jobs", len(profiles), len(jobs))
	}
	return profiles, nil
}

func doJobs() error {
	runtime.LockOSThread()
	debug.SetGCPercent(-1)
	var jobs []job
	if err := gob.NewDecoder(os.Stdin).Decode(&jobs); err != nil {
		return err
	}
	for _, j := range jobs {
		if err := j.do(); err != nil {
			return fmt.Errorf("%s: %w", j.Name, err)
		}
	}
	return nil
}
