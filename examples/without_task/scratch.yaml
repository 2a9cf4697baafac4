# CIFAR-100 Split without the task, from scratch: no stored images, under 4 million parameters, under an hour of one core.
name: without-task-scratch
data: { benchmark: cifar100-split }
model: convnet:build
sweep: { scenario: class, methods: halrp_plus, orders: A, seeds: 0, fractions: 1.0 }
train: { recipe: best, epochs: 24, validation: 0.0 }
methods:
  halrp_plus: { rotations: true, task_increment: 0.6 }
