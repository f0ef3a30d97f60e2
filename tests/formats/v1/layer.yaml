version: 1
layer: true
deny: [{match: {vendor: amd}}]
