# A small sentence encoder on the bundled sample of support tickets. `make demo` runs this.
#   nlptrials run experiments/demo.yaml
name: demo
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  train: ../data/sample/tickets.csv
  text: text
  label: label
  validation: 0.15  # Picks the best model: the probe, or its fine-tuning.
  test: 0.15  # Scored once, on that model.

hyperparameters:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  pooling: mean
  probe: true  # Fits the head on the frozen encoder. Fine-tuning starts from there.
  global_batch_size: 16
  epochs: 1

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
