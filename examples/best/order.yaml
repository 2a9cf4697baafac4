# OPD at the published counts: 25 trials, with a short form of the `best` recipe.
name: best-order
data: { benchmark: cifar100-split }
sweep:
  methods: halrp_plus
  orders: [A, B, C, D, E]
  seeds: [10, 11, 12, 13, 14]
  fractions: 1.0
  seeding: position
train: { recipe: best, epochs: 4, shift: 1, warp: 0, colour: 0 }
methods:
  halrp_plus: { warmup_epochs: 0.3, weight_decay: 0.02, lr_scale: 2.5 }
run: { keep_models: none }
