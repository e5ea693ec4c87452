# @package _global_
data:
  equation: series
  environments: 1000
  trajectories: 4
  held_out_environments: 60
  held_out_trajectories: 4
  physics: {days: 7, points: [140, 200], harmonics: 3, noise: 0.05}
