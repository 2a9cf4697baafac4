# All 100 Omniglot tasks on the narrow LeNet beside this file.
name: omniglot-narrow
data: { benchmark: omniglot-rotation }
model: narrow_lenet:build
sweep: { methods: halrp, orders: A, seeds: 0, fractions: 1.0 }
train: { epochs: 10, batch_size: 32 }
methods:
  halrp: { max_increment: 4 } # heads, biases, norm layers and scales alone add 1.9 times so small a network
