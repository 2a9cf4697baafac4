"""Run a plan's trials on Ray: the cluster, the queue, the Tune driver and the progress display.

Ray reads some settings when it is imported, so they are set here, ahead of every module of this folder.
"""

import os

from pipeline.workspace import cluster_address

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "disabled")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # it answers SIGTERM with a C++ trace
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # and gRPC logs each server that says goodbye
if cluster_address() is None:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # listen on loopback only, and look up no route
