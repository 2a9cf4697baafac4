# CIFAR-100 without the task, from scratch and with no stored images: a long recipe for a GPU. The best published last
# accuracy is 64.6 (WPTP: a wider ResNet-18, 700 epochs a task). A task may own all of its weights.
name: cifar100-class-resnet18
data:
  benchmark: cifar100-split
  class_seed: 1993
model: resnet18
sweep:
  scenario: class
  methods: [halrp_plus]
  orders: A
  seeds: [0, 1, 2]
  fractions: 1.0
train:
  recipe: best
  epochs: 700
  batch_size: 256
  validation: 0.0
methods:
  halrp_plus: { rotations: true, task_increment: 1.1 }
run:
  keep_models: first
