import sys

# They read /proc, and use resource limits and signals.
collect_ignore_glob = [] if sys.platform == "linux" else ["*"]
