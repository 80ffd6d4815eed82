data:
  train: rows.csv
hyperparameters:
  model_name_or_path: intfloat/e5-small-v2
  dropout: 0
  precision: fp32
