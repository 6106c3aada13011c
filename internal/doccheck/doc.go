// Package doccheck has no code. Its tests keep the docs in step with the library.
package doccheck
