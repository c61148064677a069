version: "2"
run:
  build-tags: [interop, soak]
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable: [depguard, errorlint, misspell, unconvert]
  settings:
    depguard:
      # Imports point one way: cmd, sync, internal/web, store, internal, and last merkle and safetensors.
      rules:
        leaves:
          files: ["**/merkle/*.go", "**/safetensors/*.go", "!$test"]
          list-mode: lax
          allow: [mstore/internal/varbuf]
          deny: [{pkg: mstore/, desc: merkle and safetensors stand alone}]
        internal:
          files: ["**/internal/**/*.go", "!$test", "!**/internal/conformance/*.go", "!**/internal/web/*.go"]
          deny:
            - {pkg: mstore/store, desc: store is built on the internal packages}
            - {pkg: mstore/sync, desc: sync is built on the internal packages}
        store:
          files: ["**/store/*.go", "**/internal/web/*.go", "!$test"]
          deny: [{pkg: mstore/sync, desc: sync is built on store}]
        product:
          files: ["!$test", "!**/internal/*test/*.go", "!**/internal/conformance/*.go"]
          deny:
            - {pkg: testing, desc: it is for tests}
            - {pkg: mstore/internal/modeltest, desc: it is for tests}
        hashing:
          files: ["!$test", "!**/merkle/id.go", "!**/internal/signing/keys.go"]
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
