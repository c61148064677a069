// Package soak runs real mstore processes against one store for a long time, and
// kills them at random. It needs the build tag soak. MSTORE_SOAK sets how long it
// runs, and is ten minutes by default.
package soak
