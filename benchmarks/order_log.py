"""How `init` and the import grow on a generated order log, beside DuckDB reading the same file."""

import argparse
import sys
from pathlib import Path

import duckdb

from benchmarks import harness

LINES_AN_ORDER, ORDERS_A_CUSTOMER, PRODUCTS = 5, 4, 20_000

# A fifth of the orders are guests', one line in fifty is a return, and a few products sell most.
GENERATE = f"""
COPY (
  SELECT 100000 + "order" AS InvoiceNo, 'P' || product AS StockCode,
    'Product ' || product || ' of range ' || product % 300 AS Description,
    CASE WHEN hash(line, 1) % 50 = 0 THEN -1 ELSE 1 + hash(line, 2) % 6 END::INT AS Quantity,
    TIMESTAMP '2023-01-01' + to_seconds("order" * 30) AS InvoiceDate,
    (product % 997) / 10 + 0.95 AS UnitPrice,
    CASE WHEN hash("order", 3) % 5 > 0 THEN customer::DOUBLE END AS CustomerID,
    'Country ' || customer % 30 AS Country
  FROM (
    SELECT range AS line, range // {LINES_AN_ORDER} AS "order",
      hash("order") % greatest($lines // {LINES_AN_ORDER * ORDERS_A_CUSTOMER}, 1) AS customer,
      floor({PRODUCTS} * (hash(line) % 1000000 / 1e6) ** 3)::INT AS product
    FROM range($lines)
  )
) TO $path
"""

DUCKDB = """
import duckdb
duckdb.execute("SET threads = 1")
duckdb.execute("CREATE TABLE rows AS FROM read_csv('orders.csv', all_varchar = true)")
"""

READ = """
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
read_sources(*read_config("feat2vec.toml"))
"""

IMPORT = """
from pathlib import Path
from feat2vec.model.schema import read_config
from feat2vec.model.sources import read_sources
from feat2vec.service.settings import StorageSettings
from feat2vec.service.store.imports import plan_import

home = StorageSettings().open().migrate()
home.use_for_temporary_files()
plan = plan_import(home.catalogue, read_sources(*read_config("feat2vec.toml")))
with plan.committing(home.database):
    pass
"""


def measure(lines: int) -> dict:
    with harness.scratch() as folder:
        path = Path(folder, "orders.csv")
        duckdb.execute(GENERATE, {"lines": lines, "path": str(path)})
        python = [sys.executable, "-c"]
        runs = {
            "DuckDB": harness.run(folder, DUCKDB, prefix=python),
            "init": harness.run(folder, "init", path.name),
            "read": harness.run(folder, READ, prefix=python),
            "read and import": harness.run(folder, IMPORT, prefix=python),
        }
        row = {"lines": f"{lines:,}", "file MB": path.stat().st_size / 2**20}
        for name, run in runs.items():
            row |= {f"{name} s": run.seconds, f"{name} MB": run.peak_mb}
        return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="+", type=int, help="order lines, such as 500000 5000000")
    harness.print_table("Order log", [measure(lines) for lines in parser.parse_args().lines])


if __name__ == "__main__":
    main()
