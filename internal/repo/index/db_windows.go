package index

import "os"

// On Windows a large map would make the file as large.
const initialMap = 0

const noFollow = 0

func unload([]byte) {}

func unlock(file *os.File) { _ = file.Close() }
