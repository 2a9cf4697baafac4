# The published table for tinyimagenet-40 on alexnet: 350 trials.
# A trial of APD needs over 20 GiB of its device's memory.
name: tinyimagenet-40-alexnet
data:
  benchmark: tinyimagenet-40
model: alexnet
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
