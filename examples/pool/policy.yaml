version: 1

roles:
  compute:
    spread: least-used  # each process takes the device that the fewest others have
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
