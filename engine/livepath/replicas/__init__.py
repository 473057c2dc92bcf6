"""`serve --replicas N`: data parallelism on Ray Serve. `serving.py` is the entry point.

There are three kinds of process:

- The proxy (`proxy.py`) is the command itself. It checks access, asks `router.py` for a replica, and relays
  the response. It never imports Ray.
- The supervisor (`supervisor.py`) is its child, and Ray's driver. It deploys the replicas and reports their
  status to the proxy.
- Each replica (`replica.py`) is a Ray Serve actor that runs the single server's app on a private port.
"""
