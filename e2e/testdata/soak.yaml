mig: {keep_warm: 100ms}
