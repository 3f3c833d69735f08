version: v2
modules:
  - path: api
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
