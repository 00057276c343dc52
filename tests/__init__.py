import os

# Two test processes share the cores, so torch's threads would only contend.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# Some tests import these libraries before the package that disables their network calls.
for _name in ("DVC_NO_ANALYTICS", "NO_ALBUMENTATIONS_UPDATE", "ORT_DISABLE_TELEMETRY"):
    os.environ.setdefault(_name, "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
