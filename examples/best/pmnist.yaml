# P-MNIST in full, at the size that the paper allows HALRP there.
name: best-pmnist
data: { benchmark: pmnist }
model: lenet
sweep: { methods: halrp_plus, orders: A, seeds: 15, fractions: 1.0 }
train: { recipe: best }
methods:
  halrp_plus: { task_increment: 0.06 }
run: { keep_models: none }
