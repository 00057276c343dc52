"""MLflow as a view of the records. No other package imports MLflow.

A training stage logs its curves to a live run. The `track` stage completes that run, or creates
one if the record came from the cache or from another machine.
"""

import os

for _name, _value in {
    # With MLflow's default retries and timeout, an outage would block training for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # The URL can contain a password.
}.items():
    os.environ.setdefault(_name, _value)
