# The shortest way past HALRP's published 67.92 on CIFAR-100 Split, within its size.
name: fastest
data: { benchmark: cifar100-split }
sweep: { methods: halrp_plus, orders: A, seeds: [15, 16, 17], fractions: 1.0 }
train: { recipe: fast, epochs: 1.3 }
methods:
  halrp_plus: { base: first_task, warmup_epochs: 0.05 } # in so few steps a trained base is ahead
run: { keep_models: none, cpus_per_trial: 1 }
