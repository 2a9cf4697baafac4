# The published table for five-datasets on resnet18: 350 trials.
name: five-datasets-resnet18
data:
  benchmark: five-datasets
model: resnet18
sweep:
  methods: [stl, mtl, l2, ewc, bn, be, apd, apdfix, gpm, wsn, bmkp, clr, prd, halrp]
  orders: [A, B, C, D, E]
  seeds: [0, 1, 2, 3, 4]
  fractions: [1.0]
  seeding: position
train:
  recipe: paper
run:
  keep_models: first
