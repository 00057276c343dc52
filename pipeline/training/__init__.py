"""One trial: only the code that determines its weights."""

import os

# albumentations checks for updates unless this is set before it is imported.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
