# The published table for omniglot-rotation on lenet: 350 trials.
name: omniglot-rotation-lenet
data:
  benchmark: omniglot-rotation
model: lenet_wide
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
