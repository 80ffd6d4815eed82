"""Every workaround for Determined 0.38, and every use of its private names.

- Resuming crashes on torch 2.6 or newer. NumPy's RNG types are allowed, by their names in NumPy 1
  and 2, and `weights_only` stays on.
- It unpickles `trial_state.pkl` unchecked. An unpickler that refuses every global reads it first.
- The master never signals a pruned trial. The trial asks for its state after each validation.
- It touches CUDA's RNG wherever there is a GPU. A CPU run hides the GPUs to save and load.
- Its SDK unpacks a checkpoint's archive unchecked. `collect` applies tarfile's `data` filter.
- A local resume restarts the data. The controller is told the steps done.
- A pause can skip a validation. That validation runs first on resume.
- Its `best` checkpoint is the whole experiment's. A trial checkpoints whenever it improves.
- A local checkpoint copies the working directory. The copy is skipped.
- Ranks talk over two fixed ports on every interface. Ours talk over a gloo group.
- An error in a metric is wrapped in one that prints every logit. The cause is raised.
- Metrics are averaged over batches. Reducers gather each row's logits.
"""
