# BERT base on MRPC, on four GPUs. Each step takes the same 32 rows as it does on one.
#   nlptrials run experiments/mrpc_distributed.yaml --slots 2
#   det experiment create experiments/mrpc_distributed.yaml trials/
name: mrpc_distributed
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1
resources:
  slots_per_trial: 4

data:
  task: mrpc

hyperparameters:
  model_name_or_path: google-bert/bert-base-uncased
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
