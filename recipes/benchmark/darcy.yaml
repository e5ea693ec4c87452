# The Darcy flow of FNO, from a .mat file.
data: {inputs: coeff, key: sol, axes: n x y, train_rows: [0, 824], test_rows: [824, 1024]}
by_recipe:
  ipot_steady:
    train: {points: 7225}
