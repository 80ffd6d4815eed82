# nlptrials check init.yaml
# nlptrials run init.yaml
# nlptrials bundle init.yaml --out context  (for a Determined cluster)
name: rows

data:
  train: rows.csv
  text: text  # A column; [a, b] for pairs; [[a, b]] joins two.
  label: label
  kind: classification  # 24 rows, with 2 labels.
  positive_label: delivery  # The label whose f1 is reported.
  test: 0.15  # Scored once, at the end. A share, a file, or null for none.
  folds: auto  # Each row is scored out of fold, and then trained on.

hyperparameters:
  model_name_or_path: intfloat/e5-small-v2  # Few rows, in English: an encoder of both topic and tone.
  max_seq_length: 16
  prefix: 'query: '  # E5 was trained with it.
  pooling: mean
  probe: auto  # With 10 rows a label, only the head is fitted. Set learning_rate to fine-tune too.
  names_as_rows: true  # Each label's name is one more row of it.
  calibrate: true  # Fits the probabilities to held-out rows. Add target_precision to abstain.

searcher:
  name: single
  metric: accuracy  # Picks the best model.
  smaller_is_better: false

# This and what follows matter only on a cluster.
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1
log_policies:
- name: nlptrials fatal error
  pattern: \[nlptrials\] fatal error
  action: cancel_retries
