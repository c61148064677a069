// Package crashtest has the tests behind docs/safety.md: failures and power cuts
// at every I/O step, forced schedules of writers, readers and gc, a full disk,
// damage of every kind, and a model test across three stores. The failures and the
// schedules also run on a bucket, through the real S3 backend.
//
// By default the costliest products of cases are sampled. With -thorough all run.
package crashtest
