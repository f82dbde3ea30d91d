"""Runs the dataflows of a metadata file, in DataCoolie's environment. It has no command for that."""

import sys

from datacoolie.engines.polars_engine import PolarsEngine
from datacoolie.metadata.file_provider import FileProvider
from datacoolie.orchestration.driver import DataCoolieDriver
from datacoolie.platforms.local_platform import LocalPlatform


def main(metadata: str) -> int:
    local = LocalPlatform()
    flows = FileProvider(config_path=metadata, platform=local, watermark_base_path="watermarks")
    with DataCoolieDriver(engine=PolarsEngine(platform=local), metadata_provider=flows) as driver:
        outcome = driver.run(stage="bench")
    return 1 if outcome.failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
