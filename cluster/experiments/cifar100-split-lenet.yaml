# The published table for cifar100-split on lenet: 1,500 trials.
name: cifar100-split-lenet
data:
  benchmark: cifar100-split
model: lenet
sweep:
  methods: [stl, mtl, l2, ewc, bn, be, apd, apdfix, ibpwf, gpm, wsn, bmkp, clr, prd, halrp]
  orders: [A, B, C, D, E]
  seeds: [0, 1, 2, 3, 4]
  fractions: [0.05, 0.25, 0.5, 1.0]
  seeding: position
train:
  recipe: paper
run:
  keep_models: first
