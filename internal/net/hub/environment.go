package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
)

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

// CheckOnline fails if the environment forbids the Hub's own client to contact a hub.
func CheckOnline() error {
	variable := "HF_HUB_OFFLINE"
	if os.Getenv(variable) == "" {
		variable = "TRANSFORMERS_OFFLINE"
	}
	if !isOn(variable) {
		return nil
	}
	err := fault.Errorf(fault.ErrUsage, "%s is set, which forbids contacting a hub", variable)
	return fault.WithHint(err, "set HF_HUB_OFFLINE=0 for this command, or use `mstore add` on a folder that you have downloaded")
}

// FindToken looks for the user's token where the Hub's own client does. It
// returns the name of the variable that has it, or else the file that may.
func FindToken() (variable, file string) {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return "", ""
	}
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if strings.TrimSpace(os.Getenv(name)) != "" {
			return name, ""
		}
	}
	return "", expand(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home(), "token")))
}

// CacheDir returns where the Hub's own client keeps its downloads.
func CacheDir() string {
	return expand(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home(), "hub")))
}

func home() string {
	return cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
}

// expand replaces ~ and variables in a path, as the Hub's own client does. It returns "" if there is no home folder for a ~.
func expand(path string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
		dir, err := os.UserHomeDir()
		if err != nil {
			return ""
		}
		path = filepath.Join(dir, rest)
	}
	return os.Expand(path, func(name string) string {
		if value, set := os.LookupEnv(name); set {
			return value
		}
		return "$" + name
	})
}
