version: 1
name: sample
programs:
  p: [{file: k.cl, options: "-D TILE={tile}"}]
roles:
  compute: {require: {type: gpu}, programs: [p], settings: {tile: 4, shape: {rows: [1, 2]}}}
