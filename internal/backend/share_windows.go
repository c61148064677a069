package backend

import "io/fs"

// joinGroup has nothing to do where new files inherit their folder's access list.
func joinGroup(string, fs.FileInfo) {}
