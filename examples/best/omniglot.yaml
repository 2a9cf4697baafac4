# Omniglot-Rotation in full, at the size that the paper allows HALRP on most benchmarks.
name: best-omniglot
data: { benchmark: omniglot-rotation }
model: lenet_wide
sweep: { methods: halrp_plus, orders: A, seeds: 15, fractions: 1.0 }
train: { recipe: best }
methods:
  halrp_plus: { task_increment: 0.006 }
run: { keep_models: none }
