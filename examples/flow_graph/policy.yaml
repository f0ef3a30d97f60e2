version: 1

programs:
  stages: [{file: stages.cl}]

roles:
  gpu:
    rules: [{match: {type: gpu}}, {match: {}}]
    programs: [stages]
  cpu:
    rules: [{match: {type: cpu}}, {match: {}}]
    programs: [stages]
  fpga:
    optional: true
    require: {type: accelerator}
    programs: [stages]

routes:  # to move a stage, edit only this
  a: cpu
  e: [fpga, gpu]
  "*": gpu
