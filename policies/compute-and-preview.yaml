# Heavy work on the best device, and a preview that stays out of its way
version: 1

roles:
  # The first role chooses first.
  compute:
    rules:
      - {name: gpu, match: {type: gpu}}
      - {name: cpu, match: {type: cpu}}
      - {name: other, match: {emulated: false}}
    queues:
      run: {}
      upload: {}

  preview:
    rules:
      # A device that `compute` has fails this rule, and tries the next.
      - {name: other-gpu, match: {type: gpu}, apart_from: compute}
      - {name: anything, match: {}}
