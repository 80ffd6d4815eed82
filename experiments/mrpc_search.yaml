# nlptrials run experiments/mrpc_search.yaml --workers 2
# det experiment create experiments/mrpc_search.yaml trials/
name: mrpc_search
description: Adaptive ASHA over 16 settings of a 4M-parameter BERT on MRPC
data:
  task: mrpc
hyperparameters:
  model_name_or_path: google/bert_uncased_L-2_H-128_A-2
  global_batch_size: 32
  # The bounds are exponents: 5e-5 to 8e-4. For a base-size model, try -5 to -4.
  learning_rate: {type: log, base: 10, minval: -4.3, maxval: -3.1}
  warmup_ratio: {type: double, minval: 0, maxval: 0.2}
  weight_decay: {type: categorical, vals: [0, 0.01, 0.1]}
searcher:
  name: adaptive_asha
  metric: accuracy
  smaller_is_better: false
  max_trials: 16
  time_metric: batches
  max_time: 345  # Three epochs. Trials may be stopped at step 86.
  max_rungs: 2  # A third would be at step 21, where most trials still tie with the majority class.
  mode: aggressive  # Saves the most. `standard` lets a third of the trials run to the end.
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
environment:
  image: pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
checkpoint_storage:
  save_trial_best: 1  # A resumed trial needs its own best checkpoint, not only the search's.
log_policies:  # A mistake in the config, or a diverged loss, is not retried.
  - {name: nlptrials fatal error, pattern: '\[nlptrials\] fatal error', action: cancel_retries}
