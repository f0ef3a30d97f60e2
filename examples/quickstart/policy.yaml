version: 1

programs:
  vectors: [{file: saxpy.cl}]

roles:
  compute:
    rules:
      - {name: discrete, match: {type: gpu, integrated: false}}
      - {name: any-gpu, match: {type: gpu}}
      - {name: cpu, match: {type: cpu}}
    programs: [vectors]

  preview:
    rules:
      - {name: other-gpu, match: {type: gpu}, apart_from: compute}
      - {name: anything, match: {}}
    programs: [vectors]

  host:
    optional: true  # a GPU's driver alone shows no CPU device
    require: {type: cpu}
    programs: [vectors]
