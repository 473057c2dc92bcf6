"""The processes and communication behind tensor parallelism. The layers are in `layers.tensor_parallel`.

Rank 0 runs in the engine's process, as the `Leader`. Every other rank is a worker process that runs
`run_follower`. Rank 0 sends commands to each worker over a `Channel`, and tensors travel through the
`ProcessGroup`.

Nothing is imported here, because a worker must answer rank 0 before torch has loaded.
"""
