policy: {grace_period: 200ms}
metrics: {interval: 500ms}
