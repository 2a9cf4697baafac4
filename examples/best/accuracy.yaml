# Accuracy under the `best` recipe. Neither method depends on the order, so five orders take the time of one.
name: best-accuracy
data: { benchmark: cifar100-split }
sweep:
  methods: [halrp_plus, stl]
  orders: [A, B, C, D, E]
  seeds: 15
  fractions: [0.05, 1.0]
train: { recipe: best }
run: { keep_models: none }
