# @package _global_
defaults: [assorted, _self_]
data:
  label: assorted_nonlinear
  environments: 1500
  physics: {speed: [0.003, 0.05], diffusivity: [3.0e-6, 1.0e-3], dispersivity: [3.0e-7, 2.0e-5], substeps: 20}
