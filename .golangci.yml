version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - sqlclosecheck
    - testifylint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    govet:
      enable:
        - nilness
        - unusedwrite
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        # A test may go on after a wrong error, to report everything that differs.
        - require-error
    thelper:
      # Only the call to Helper matters, not what the parameter is called.
      tb:
        name: false
  exclusions:
    presets:
      - std-error-handling
    rules:
      # A loader has a fixed signature, and reads better with its parameters named.
      - linters: [revive]
        text: ^unused-parameter
      - linters: [revive]
        path: _test\.go
        text: ^context-as-argument

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/cacheguard/cacheguard

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
