"""TPC-H tables as Parquet files, made by tpchgen-cli."""

import subprocess
import sys
from pathlib import Path

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")


def tpch_files(folder: Path, scale: float) -> dict[str, Path]:
    """One file for each table. Files that `folder` has already are kept, so give each scale a folder of its own."""
    files = {table: folder / f"{table}.parquet" for table in TABLES}
    if missing := [table for table, path in files.items() if not path.exists()]:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = [f"--scale-factor={scale}", f"--output-dir={folder}", f"--tables={','.join(missing)}"]
        subprocess.run([generator, "parquet", "--quiet", *options], check=True)
    return files
