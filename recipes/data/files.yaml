# @package _global_
# A user's own trajectories: chosen by data.path=.
data:
  equation: null
