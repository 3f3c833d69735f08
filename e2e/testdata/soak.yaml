mig: {keep_warm: 100ms}
gpus: [{match: [4], mode: timeslice}]
timeslice: {replicas: 8}
policy:
  grace_period: 200ms
  history_retention: 2m
  max_ttl: 24h
