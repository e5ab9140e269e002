import os

from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.setdefault("TFTHAW_PASSES", "check")
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ.pop("COLUMNS", None)  # tables are laid out for it, and parallel workers inherit one
# TensorFlow's own kernels are the oracle, and not oneDNN's stand-ins, which differ between processors.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
