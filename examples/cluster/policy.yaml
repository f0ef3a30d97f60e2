version: 1

roles:
  compute:
    spread: true  # each process of a host takes another of the best devices
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
