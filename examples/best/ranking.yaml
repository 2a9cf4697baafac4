# What the choice of ranks and of the base adds, at equal size. Read `val_acc`.
name: best-ranking
data: { benchmark: cifar100-split, tasks: 5 }
sweep:
  methods: [halrp_plus, singular, uniform, first_task, adamw]
  orders: A
  seeds: 0
  fractions: 1.0
train: { recipe: best, epochs: 6, shift: 2, warp: 0, colour: 0 }
methods:
  singular: { method: halrp_plus, ranking: singular }
  uniform: { method: halrp_plus, ranking: uniform }
  first_task: { method: halrp_plus, base: first_task }
  adamw: { method: halrp_plus, optimizer: adamw }
run: { keep_models: none }
