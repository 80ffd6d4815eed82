# BERT base on IMDB through PyTorch's Lazy Tensor backend. The run folder gets its metrics
# report and a step's graph. It is for studying that backend: eager is faster.
#   nlptrials run experiments/imdb_lazy.yaml
#   det experiment create experiments/imdb_lazy.yaml trials/
name: imdb_lazy
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: imdb
  holdout: 0.1  # IMDB has no dev set. This share of train picks the model; test is scored once.

hyperparameters:
  model_name_or_path: google-bert/bert-base-cased
  backend: lazy
  learning_rate: 3.0e-5
  global_batch_size: 8  # The graph holds a whole step's tensors.
  epochs: 1
  max_seq_length: 256

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
