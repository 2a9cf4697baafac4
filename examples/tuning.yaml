# The equal search behind the methods' defaults: three values of one setting each. Read `val_acc`.
name: tuning
data: {benchmark: cifar100-split, tasks: 3}
sweep: {methods: [stl, bn, l2_1, l2_2, l2_3, ewc_1, ewc_2, ewc_3, apd_1, apd_2, apd_3, apdfix_1, apdfix_2, apdfix_3, ibpwf_1, ibpwf_2, ibpwf_3, gpm_1, gpm_2, gpm_3, wsn_1, wsn_2, wsn_3, bmkp_1, bmkp_2, bmkp_3], orders: A, seeds: 0, fractions: 0.25}
run: {keep_models: none}
methods:
  l2_1: {method: l2, strength: 0.1}
  l2_2: {method: l2, strength: 1}
  l2_3: {method: l2, strength: 10}
  ewc_1: {method: ewc, strength: 300}
  ewc_2: {method: ewc, strength: 3000}
  ewc_3: {method: ewc, strength: 30000}
  apd_1: {method: apd, l1: 0.0001}
  apd_2: {method: apd, l1: 0.0002}
  apd_3: {method: apd, l1: 0.0004}
  apdfix_1: {method: apdfix, l1: 0.0001}
  apdfix_2: {method: apdfix, l1: 0.0002}
  apdfix_3: {method: apdfix, l1: 0.0004}
  ibpwf_1: {method: ibpwf, gate_lr_scale: 5}
  ibpwf_2: {method: ibpwf, gate_lr_scale: 20}
  ibpwf_3: {method: ibpwf, gate_lr_scale: 80}
  gpm_1: {method: gpm, threshold: 0.95}
  gpm_2: {method: gpm, threshold: 0.97}
  gpm_3: {method: gpm, threshold: 0.99}
  wsn_1: {method: wsn, density: 0.1}
  wsn_2: {method: wsn, density: 0.2}
  wsn_3: {method: wsn, density: 0.5}
  bmkp_1: {method: bmkp, threshold: 0.9}
  bmkp_2: {method: bmkp, threshold: 0.96}
  bmkp_3: {method: bmkp, threshold: 0.99}
