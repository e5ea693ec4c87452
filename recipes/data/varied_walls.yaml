# @package _global_
defaults: [varied, _self_]
data:
  label: varied_walls
  environments: 2000
  symmetries: [flip, negate]
  physics: {walls: true, diffusivity: [1.0e-5, 1.0e-2]}
