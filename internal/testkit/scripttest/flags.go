package scripttest

import "runtime/debug"

// buildFlags returns the -race and -tags of the running binary.
func buildFlags() (flags []string) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "-race" || s.Key == "-tags" {
				flags = append(flags, s.Key+"="+s.Value)
			}
		}
	}
	return flags
}
