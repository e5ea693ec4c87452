# @package _global_
data:
  equation: combined
  symmetries: [shift]
  physics:
    points: 256
    frames: 14
    frame_time: 0.719424460
    length: 16
    terms: 5
    highest_mode: 3
    alpha: [0, 1]
    beta: [0, 0.4]
    gamma: [0, 1]
    substeps: 20
  shifted:
    larger_terms: {alpha: [1, 1.2], gamma: [1, 1.2]}
