"""The step loop: the scheduler, the model runner and their metrics. It deals in tokens, not text."""
