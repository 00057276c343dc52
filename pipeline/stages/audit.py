"""Labels the images and decodes each of them once."""

from ..base.params import read_params
from ..base.paths import AUDIT, IMAGES
from ..base.process import run_stage
from ..dataset.ingest.audit import DataSettings, audit_sources


def main() -> None:
    params = read_params()
    settings = DataSettings.parse(params["data"], "data")
    audit = audit_sources(
        params["sources"], settings.size, IMAGES, settings, strict_layout=settings.strict_layout
    )
    audit.save(AUDIT)


if __name__ == "__main__":
    run_stage(main)
