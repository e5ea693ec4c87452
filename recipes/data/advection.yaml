# @package _global_
data:
  equation: advection
  symmetries: [shift, negate]
  physics: {points: 256, frames: 14, frame_time: 7.194244604, length: 128, terms: 5, highest_mode: 3, speed: [0, 4]}
  shifted:
    faster: {speed: [4, 4.5]}
