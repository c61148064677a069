package backend

import (
	"io/fs"
	"os"
)

// Share has nothing to do where new files inherit their folder's access list.
func Share(string, fs.FileInfo, fs.FileMode) {}

func shareOpen(*os.File, fs.FileInfo, fs.FileMode) {}

func (f *Folder) explainDenial(_ Step, err error) error { return err }
