# This site keeps its GPUs for other work.
version: 1
layer: true

roles:
  filters:
    rules: [{name: site-cpu, match: {type: cpu}}]
