name: numbers
path: null
count: 4
gate: ""
gate_from: 0
