// Package compat runs the first release and today's code against each other. It needs
// the build tag compat, and the release in MSTORE_FIRST_RELEASE. `make compat` builds that.
package compat
