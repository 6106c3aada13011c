version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [copyloopvar, errorlint, misspell, nolintlint, unconvert]
  settings:
    errorlint:
      asserts: false # Classify walks the error tree itself
      errorf: false # some errors are flattened on purpose, as real code does
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
