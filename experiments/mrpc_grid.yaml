# nlptrials run experiments/mrpc_grid.yaml --workers 2
# det experiment create experiments/mrpc_grid.yaml trials/
name: mrpc_grid
description: Three learning rates by two batch sizes, for a 4M-parameter BERT on MRPC
data:
  task: mrpc
hyperparameters:
  model_name_or_path: google/bert_uncased_L-2_H-128_A-2
  epochs: 3
  # The bounds are exponents: 1e-4, 2e-4 and 4e-4. For a base-size model, try -5 to -4.
  learning_rate: {type: log, base: 10, minval: -4, maxval: -3.4, count: 3}
  global_batch_size: {type: categorical, vals: [16, 32]}
searcher:
  name: grid  # Every combination trains to the end.
  metric: accuracy
  smaller_is_better: false
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1  # A resumed trial needs its own best checkpoint, not only the search's.
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
