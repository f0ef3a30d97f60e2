version: 1
layer: true
deny:
  - {match: {pci: "0000:05:00.0"}, reason: drives the display}
corrections:
  - {match: {name: gfx902}, set: {global_memory: 8 GiB}}
