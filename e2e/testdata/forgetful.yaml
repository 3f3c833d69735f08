policy: {history_retention: 1s}
