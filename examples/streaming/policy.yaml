version: 1

programs:
  geometry: [{file: hypotenuse.cl}]

roles:
  compute:
    count: all
    rules: [{name: gpu, match: {type: gpu}}, {name: cpu, match: {type: cpu}}]
    programs: [geometry]
