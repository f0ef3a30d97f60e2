version: 1
layer: true
deny: [{match: {name: gfx902}}]
