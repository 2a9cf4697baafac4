# halrp_plus beside STL on deeper networks. Also run it with --set model=alexnet.
name: best-backbones
data: { benchmark: cifar100-split, tasks: 3 }
model: resnet18
sweep: { methods: [halrp_plus, stl], orders: A, seeds: 15, fractions: 0.25 }
train: { recipe: best, epochs: 12 }
methods:
  halrp_plus: { task_increment: 0.07 }
run: { keep_models: none }
