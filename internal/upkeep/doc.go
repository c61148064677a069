// Package upkeep looks after a whole store.
//
// gc, repair, scrubbing and du all start from an inventory: the store's packs and logs,
// read past every cache, as a graph of objects and their copies. They know of a copy
// only what it needs and how deep that may lie, which package chunk says.
package upkeep
