# fracgpu. Everything here is a default: uncomment what you change.
# The daemon reads this file again when it is saved. Check it with `fracgpud --check-config`.

#mode: auto
#hands_off: false
#gpus: []                 # such as [{match: [6, 7], mode: mps}]; by index, range, UUID, PCI address or model; the last match wins
#mig:
#  layout_file: ""        # an nvidia-mig-parted file
#  layout: ""             # the name of a layout in it
#  keep_warm: 5m          # how long a released instance waits for the next request
#  stop_units: []         # services to stop while a card is reset, such as [nvidia-dcgm.service]
#mps:
#  server_overhead: 64MiB
#  context_overhead:      # such as 300MiB, for each share; empty, it is estimated for the card
#  max_clients: 48        # on one card or instance; newer drivers take 60
#  private_shm: false     # give MPS a /dev/shm of its own; then only containers can be its clients
#timeslice:
#  replicas: 0            # the most on one card; 0 is as many as its memory holds, or 4 with oversubscribe
#  oversubscribe: false
#limiter: auto            # on time-slices; always: on MPS shares too; or off
#driver:                  # for vGPUs only; see vgpu.md
#  install: auto          # or never
#  source: s3://ec2-linux-nvidia-drivers
#  endpoint: ""           # the https URL of another S3 server
#  version: ""            # pins a GRID release or a driver version
#  sha256: ""             # needed with any other source
#  module_type: proprietary
#  timeout: 10m
#  vgpus: []
#  parents: {}
#  supported: {}
#metrics:
#  counters_file: ""      # dcgm-exporter's CSV
#  interval: 10s
#  names: private         # or public: give account and lease names to every scrape
#  web_config_file: ""    # TLS and passwords
#health:
#  fabric: true           # a card that has not joined its NVSwitch fabric is unhealthy
#  ignore_xids: []
#  recover_after: 5m
#run:
#  devices: []            # what else a command may open, such as [/dev/video0, char-alsa]
#  linger: true           # keep a user's systemd running while they have work; see jobs.md
#access:
#  groups: []             # who may lease; empty means every local user
#  admin_group: fracgpu   # may change anyone's lease, as root may
#policy:
#  default_ttl: 8h
#  max_ttl: 168h
#  expiry_warning: 5m
#  grace_period: 10s      # between SIGTERM and SIGKILL
#  unleased: allow        # or warn, or end: what becomes of a GPU process with no lease
#  checkpoint_signal: SIGTERM   # this and the rest: see policy.md
#  default_class: batch
#  max_run_time: ""       # no limit
#  on_reclaim: end        # or pause; this and the next three: see room.md
#  max_pause: 24h
#  make_room: true
#  move_cooldown: 30m
#  max_fraction: 0.875
#  senior_after: 1h       # this and the next: see queue.md
#  usage_half_life: 7d
#  unused_after: 1h       # tell of a lease that has had no process for so long; 0s: never
#  history_retention: 400d
#  teams: {}
#  per_user: {}
#  users: {}
#  classes: {}
#  prices: {}
