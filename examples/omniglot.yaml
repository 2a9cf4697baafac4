# All 100 Omniglot tasks on the narrow LeNet beside this file.
name: omniglot-narrow
data: { benchmark: omniglot-rotation }
model: narrow_lenet:build
sweep: { methods: halrp, orders: A, seeds: 0, fractions: 1.0 }
train: { epochs: 10, batch_size: 32 }
methods:
  halrp: { max_rank: 8, pruning: none } # pruning to the usual bound would leave so small a network nothing
