version: "2"
run:
  build-tags: [interop, soak]
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [depguard, errorlint, misspell, unconvert]
  settings:
    depguard:
      # Imports point one way: cmd, sync, internal/serve/web, store, internal, and last merkle and safetensors.
      rules:
        leaves:
          files: ["**/merkle/*.go", "**/safetensors/*.go", "!$test"]
          list-mode: lax
          allow: [mstore/internal/lib/varbuf]
          deny: [{pkg: mstore/, desc: merkle and safetensors stand alone}]
        internal:
          files: ["**/internal/**/*.go", "!$test", "!**/internal/testkit/conformance/*.go", "!**/internal/serve/web/*.go"]
          deny:
            - {pkg: mstore/store, desc: store is built on the internal packages}
            - {pkg: mstore/sync, desc: sync is built on the internal packages}
        store:
          files: ["**/store/*.go", "**/internal/serve/web/*.go", "!$test"]
          deny: [{pkg: mstore/sync, desc: sync is built on store}]
        product:
          files: ["!$test", "!**/internal/testkit/**/*.go"]
          deny:
            - {pkg: testing, desc: it is for tests}
            - {pkg: mstore/internal/testkit/modeltest, desc: it is for tests}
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
