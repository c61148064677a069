//go:build !linux && !darwin && !windows

package backend

import "errors"

func renameNoReplace(string, string) error { return errors.ErrUnsupported }

func isNetworked(string) (bool, error) { return false, nil }
