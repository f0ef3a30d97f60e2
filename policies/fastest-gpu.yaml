# The fastest GPU, or the CPU where there is none, or else any real device
version: 1

roles:
  compute:
    # An earlier rule beats any speed under a later one.
    # Under one rule, the device with the highest estimated speed wins.
    rules:
      - name: discrete
        match: {type: gpu, integrated: false}
      - name: any-gpu
        match: {type: gpu}
      - name: cpu
        match: {type: cpu}
      - name: other  # such as an FPGA
        match: {emulated: false}
