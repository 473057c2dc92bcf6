"""A points-to engine that is split into partitions, and can be run again in part. It knows nothing of Python.

`partition` holds one partition's sets and the three ways to reach another's. `scheduler` delivers the
messages between partitions, logs them, and replays the log after an edit. `entities` names what they send.
"""
