policy: {grace_period: 200ms}
