# BERT base on IMDB's long reviews.
#   nlptrials run experiments/imdb.yaml
#   det experiment create experiments/imdb.yaml trials/
name: imdb
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: imdb
  holdout: 0.1  # IMDB has no dev set. This share of train picks the model; test is scored once.

hyperparameters:
  model_name_or_path: google-bert/bert-base-uncased
  learning_rate: 3.0e-5
  global_batch_size: 32
  gradient_accumulation_steps: 4  # The same batch in four passes, for a quarter of the memory.
  epochs: 2
  max_seq_length: 512
  truncation: head_tail  # A review's verdict is often at its end.

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
