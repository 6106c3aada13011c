// Package released has only tests. They pin the names that users' deployments and
// alerts rely on, and that the compiler cannot check: flags, variables and metrics.
//
// Add to their lists at a release. Never change or remove an entry.
package released
