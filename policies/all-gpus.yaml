# Every discrete GPU; failing that the integrated one, or the CPU
version: 1

roles:
  compute:
    # All devices under the best rule that has any. A card that two drivers show counts once.
    # They are `roles["compute"].members`, and `map` shares work among them.
    count: all
    rules:
      - name: discrete
        match: {type: gpu, integrated: false}
      - name: any-gpu
        match: {type: gpu}
      - name: cpu
        match: {type: cpu}
      - name: other  # such as an FPGA
        match: {emulated: false}
