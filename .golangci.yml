version: "2"
run:
  build-tags: [compat, interop, soak]
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [depguard, errorlint, misspell, unconvert]
  settings:
    depguard:
      # internal/imports_test.go holds the order of mstore's own packages.
      rules:
        product:
          files: ["!$test", "!**/internal/testkit/**/*.go"]
          deny:
            - {pkg: testing, desc: it is for tests}
            - {pkg: mstore/internal/testkit, desc: it is for tests}
        hashing:
          files: ["!$test", "!**/merkle/id.go", "!**/internal/attest/signing/keys.go"]
          deny:
            - {pkg: crypto/sha256, desc: hash through package merkle}
            - {pkg: github.com/minio/sha256-simd, desc: hash through package merkle}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
