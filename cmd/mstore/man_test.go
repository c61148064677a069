package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var manDir = flag.String("man", "", "keep the man pages in this `folder`, as `make dist` does")

// The pages are made here, so that their generator stays out of the binary.
func TestManPages(t *testing.T) {
	dir := cmp.Or(*manDir, t.TempDir())
	walk(newApp().command(), func(cmd *cobra.Command) {
		if err := os.WriteFile(filepath.Join(dir, pageName(cmd)+".1"), []byte(manPage(cmd)), 0o666); err != nil {
			t.Fatal(err)
		}
	})
	if page, err := os.ReadFile(filepath.Join(dir, "mstore-push.1")); !strings.Contains(string(page), "--bwlimit") {
		t.Errorf("the page of push is %q (%v)", page, err)
	}
	if page, err := os.ReadFile(filepath.Join(dir, "mstore-release.1")); !strings.Contains(string(page), ".EX\nsha256sum") {
		t.Errorf("the page of release reflows its commands: %q (%v)", page, err)
	}
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manPage returns a command's help in roff. Package cobra/doc would bring two Markdown modules into go.mod.
func manPage(cmd *cobra.Command) string {
	var page strings.Builder
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&page, ".SH %s\n%s", title, body)
		}
	}
	var related []string
	walk(cmd.Root(), func(other *cobra.Command) {
		if other == cmd.Parent() || other.Parent() == cmd {
			related = append(related, pageName(other)+"(1)")
		}
	})
	cmd.InitDefaultHelpFlag()
	fmt.Fprintf(&page, ".TH MSTORE 1 \"\" mstore \"mstore manual\"\n.nh\n.SH NAME\n%s \\- %s", pageName(cmd), roffLine(cmd.Short))
	section("SYNOPSIS", roffLine(cmd.UseLine()))
	section("DESCRIPTION", roffText(cmp.Or(cmd.Long, cmd.Short)))
	section("OPTIONS", roffFlags(cmd.NonInheritedFlags()))
	section("GLOBAL OPTIONS", roffFlags(cmd.InheritedFlags()))
	section("EXAMPLES", roffText(cmd.Example))
	section("SEE ALSO", roffLine(strings.Join(related, ", ")))
	return page.String()
}

// roffText lets paragraphs reflow, and keeps indented lines as they are.
func roffText(text string) (roff string) {
	for line := range strings.Lines(text) {
		example, indented := strings.CutPrefix(line, "  ")
		switch {
		case indented:
			roff += ".RS\n.EX\n" + roffLine(example) + ".EE\n.RE\n"
		case line == "\n":
			roff += ".PP\n"
		default:
			roff += roffLine(line)
		}
	}
	return strings.ReplaceAll(roff, ".EE\n.RE\n.RS\n.EX\n", "")
}

func roffFlags(flags *pflag.FlagSet) (roff string) {
	flags.VisitAll(func(f *pflag.Flag) {
		var one pflag.FlagSet
		one.AddFlag(f)
		if name, usage, shown := strings.Cut(strings.TrimSpace(one.FlagUsages()), "  "); shown {
			roff += ".TP\n.B " + roffLine(name) + roffLine(strings.TrimSpace(usage))
		}
	})
	return roff
}

// roffLine keeps roff from taking any of the text for a request or an escape.
func roffLine(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "'", `\(aq`, "`", `\(ga`).Replace(strings.TrimSuffix(text, "\n"))
	if strings.HasPrefix(text, ".") {
		text = `\&` + text
	}
	return text + "\n"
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
