// Package crashtest has the tests behind docs/safety.md: failures and power cuts
// at every I/O step, forced schedules of writers, readers and gc, a full disk,
// damage of every kind, and a model test across three stores.
//
// By default the costliest products of cases are sampled. With -thorough all run.
package crashtest
