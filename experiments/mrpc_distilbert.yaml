# DistilBERT on MRPC: half of BERT's time, for a point or two of accuracy.
#   nlptrials run experiments/mrpc_distilbert.yaml
#   det experiment create experiments/mrpc_distilbert.yaml trials/
name: mrpc_distilbert
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1

data:
  task: mrpc

hyperparameters:
  model_name_or_path: distilbert/distilbert-base-uncased
  learning_rate: 5.0e-5
  global_batch_size: 32
  epochs: 3
  max_seq_length: 128

searcher:
  name: single
  metric: accuracy
  smaller_is_better: false
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
