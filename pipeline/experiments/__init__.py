"""Experiments of many trials: plans, folds, studies, Ray and the training time forecast."""

import os

# Ray sends usage statistics unless this variable is set before it starts.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
