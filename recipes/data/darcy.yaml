# @package _global_
data:
  equation: darcy
  environments: 100
  held_out_environments: 20
  physics: {points: 33, permeabilities: [3, 12], source: [1, 1]}
data_by_size:
  smoke:
    data: {environments: 4, physics: {points: 9}}
