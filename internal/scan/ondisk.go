package scan

// OnDisk reports whether the files are plain ones, in which small reads cost next to nothing.
func (l *Listing) OnDisk() bool { return len(l.files) > 0 && l.files[0].info != nil }
