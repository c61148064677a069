//go:build !linux && !darwin

package unchanged

// statusOf says nothing: on Windows a program may set every time of a file.
func statusOf(string) status { return status{} }

func isOpenForWriting(string) bool { return false }
