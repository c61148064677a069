package main

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

var manDir = flag.String("man", "", "keep the man pages in this `folder`, as `make dist` does")

// The pages are made here, so that their generator stays out of the binary.
func TestManPages(t *testing.T) {
	dir, root := cmp.Or(*manDir, t.TempDir()), newApp().command()
	root.DisableAutoGenTag = true
	// The generator reads Markdown, which reflows all that is indented by less than four spaces.
	walk(root, func(cmd *cobra.Command) { cmd.Long = strings.ReplaceAll(cmd.Long, "\n  ", "\n    ") })
	if err := doc.GenManTree(root, &doc.GenManHeader{Title: "MSTORE", Source: "mstore", Manual: "mstore manual"}, dir); err != nil {
		t.Fatal(err)
	}
	if page, err := os.ReadFile(filepath.Join(dir, "mstore-push.1")); !strings.Contains(string(page), "--bwlimit") {
		t.Errorf("the page of push is %q (%v)", page, err)
	}
	if page, err := os.ReadFile(filepath.Join(dir, "mstore-release.1")); !strings.Contains(string(page), ".EX\nsha256sum") {
		t.Errorf("the page of release reflows its commands: %q (%v)", page, err)
	}
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden && sub.Name() != "completion" {
			walk(sub, visit)
		}
	}
}

// TestExamplesParse holds every example in the help to the real flags and arguments.
func TestExamplesParse(t *testing.T) {
	walk(newApp().command(), func(cmd *cobra.Command) {
		if cmd.Example == "" && cmd.Parent() == cmd.Root() && cmd.Name() != "version" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			_, call, ok := strings.Cut(line, "mstore ")
			if !ok {
				continue
			}
			for _, end := range []string{" #", " |", " >"} {
				call, _, _ = strings.Cut(call, end)
			}
			args, err := shellquote.Split(strings.ReplaceAll(call, "$ROOT", strings.Repeat("ab", 32)))
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			found, args, err := newApp().command().Find(args)
			if err := cmp.Or(err, found.ParseFlags(args), found.ValidateArgs(found.Flags().Args()), found.ValidateRequiredFlags()); err != nil {
				t.Errorf("%s: %v", strings.TrimSpace(line), err)
			}
		}
	})
}
