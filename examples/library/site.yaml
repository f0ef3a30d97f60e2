# This site keeps its GPUs for other work. `extend` keeps all that the library says beside the rules.
version: 1
layer: true

roles:
  filters:
    extend: true
    rules: [{name: site-cpu, match: {type: cpu}}]
