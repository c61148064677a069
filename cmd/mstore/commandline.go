package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mstore/internal/lib/fault"
	"mstore/store"
)

// This file has the checks that every command line gets before its command runs.

// takes accepts from least to most arguments; a negative most means any number.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
		}
		return nil
	}
}

// An empty value would turn a check off, or mean the default store or the current folder.
const unsetVariableHint = "if it comes from a shell variable, check that the variable is set"

// checkValues refuses the arguments and flag values that are wrong for any command.
func checkValues(cmd *cobra.Command, args []string) error {
	if i := slices.Index(args, ""); i >= 0 {
		return fault.WithHint(fmt.Errorf("argument %d is empty: %s %s", i+1, cmd.Parent().CommandPath(), cmd.Use), unsetVariableHint)
	}
	for _, f := range givenFlags(cmd) {
		for _, value := range flagValues(f) {
			if err := checkFlagValue(f, value); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkFlagValue(f *pflag.Flag, value string) error {
	kind := f.Value.Type()
	switch {
	case f.Name == "message" || f.Name == "base" || f.Name == "tensor":
		// A series' first step has no base, and a tensor's name may be empty.
	case strings.HasPrefix(kind, "string") && value == "":
		return fault.WithHint(fmt.Errorf("--%s is empty", f.Name), unsetVariableHint)
	case kind == "duration" && strings.HasPrefix(value, "-"):
		return fmt.Errorf("--%s cannot be negative", f.Name)
	case placeholder(f) == "glob" && !doublestar.ValidatePattern(value):
		return fault.Errorf(store.ErrUsage, "--%s %q is not a valid glob", f.Name, value)
	}
	return nil
}

func givenFlags(cmd *cobra.Command) (flags []*pflag.Flag) {
	cmd.Flags().Visit(func(f *pflag.Flag) { flags = append(flags, f) })
	return flags
}

func flagValues(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}

// placeholder returns what the flag's help calls its value, such as "file".
func placeholder(f *pflag.Flag) string {
	name, _ := pflag.UnquoteUsage(f)
	return name
}

// refuseRepeats makes it wrong usage to give two different values to a flag of cmd, or of
// its subcommands, that holds only one. A dropped token file or --expect would go unnoticed.
func refuseRepeats(cmd *cobra.Command) {
	// Wrappers and aliases set these, and their callers override them.
	lastWins := []string{"store", "timeout", "bwlimit", "rsh", "remote-bin", "split"}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		_, isList := f.Value.(pflag.SliceValue)
		isSwitch := f.NoOptDefVal != ""
		if !isList && !isSwitch && !slices.Contains(lastWins, f.Name) {
			f.Value = &singleValue{Value: f.Value}
		}
	})
	for _, sub := range cmd.Commands() {
		refuseRepeats(sub)
	}
}

// A singleValue is a flag's value that cannot be set to two different things.
type singleValue struct {
	pflag.Value
	given bool
	first string
}

func (v *singleValue) Set(value string) error {
	if v.given && value != v.first {
		return fmt.Errorf("it takes one value, and was already given %q", v.first)
	}
	v.given, v.first = true, value
	return v.Value.Set(value)
}

// asksForJSON finds --json on a command line that cobra has refused, perhaps before it got that far.
func asksForJSON(cmd *cobra.Command, args []string) (asked bool) {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		name, value, _ := strings.Cut(args[i], "=")
		if name == "--json" {
			on, err := strconv.ParseBool(value)
			asked = on || err != nil
		} else if takesNextArgument(cmd, args[i]) {
			i++
		}
	}
	return asked
}

func takesNextArgument(cmd *cobra.Command, arg string) bool {
	var f *pflag.Flag
	if name, isLong := strings.CutPrefix(arg, "--"); isLong {
		f = cmd.Flag(name)
	} else if len(arg) == 2 && arg[0] == '-' {
		f = cmd.Flags().ShorthandLookup(arg[1:])
	}
	return f != nil && f.NoOptDefVal == ""
}
