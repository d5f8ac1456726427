"""The `feat2vec` command. Each command imports what it needs, so that `--help` is instant."""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from feat2vec.service.home import Home
    from feat2vec.service.settings import Settings, Storage

MISTAKE, FAILURE, REFUSED = 2, 1, 3

Chosen = TypeVar("Chosen", bound="Storage")
_STYLE: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **_STYLE)
models = typer.Typer(help="List, promote, roll back and prune models, under traffic.", **_STYLE)
app.add_typer(models, name="models")

HomeFlag = Annotated[Path | None, Option(help="Where state lives.  [default: .feat2vec]")]
DatabaseFlag = Annotated[str | None, Option(help="PostgreSQL, in place of SQLite in the home.")]
ForceFlag = Annotated[bool, Option("--force", help="Promote even a clearly worse model.")]
PortFlag = Annotated[int | None, Option(help="[default: 8000]")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
_shared: dict[str, Any] = {}


@app.callback()
def _before_any_command(home: HomeFlag = None, database_url: DatabaseFlag = None) -> None:
    """One vector space for mixed records, searched live.

    Every setting of the server and of storage is also a FEAT2VEC_* variable.
    """
    _shared.update(home=home, database_url=database_url)


@app.command()
def demo(home: HomeFlag = None, port: PortFlag = None) -> None:
    """Train on MovieLens in a home of its own, serve it, and print a request to try."""
    from feat2vec import demo as example

    folder = home or _shared["home"] or Path(".feat2vec-demo")
    if not any(folder.glob("models/[!.]*")):
        _train(_home(folder, ""), example.write_files(folder / "data"))
    settings = _server_settings(home=folder, database_url="", port=port)
    print(example.invitation(settings.host, settings.port), flush=True)
    _serve(settings)


@app.command()
def init(
    files: Annotated[list[Path], Argument(help="CSV, TSV, JSON, JSON Lines or Parquet.")],
    output: Annotated[Path, Option("--output", "-o")] = Path("feat2vec.toml"),
    force: Annotated[bool, Option("--force", help="Overwrite the config.")] = False,
) -> None:
    """Write a commented feat2vec.toml with the types inferred from your files."""
    from feat2vec.model.drafting import write_config

    for doubt in write_config(files, output, force):
        print(doubt, file=sys.stderr)
    print(f"wrote {output}: look it over, then run `feat2vec train {output}`")


@app.command()
def train(
    config: Annotated[Path, Argument()] = Path("feat2vec.toml"),
    promote: Annotated[bool, Option(help="Serve the new model.")] = True,
    force: ForceFlag = False,
    allow_shrink: Annotated[
        bool, Option("--allow-shrink", help="Let the import delete over 10% of a table.")
    ] = False,
    allow_schema_change: Annotated[
        bool, Option("--allow-schema-change", help="Let fields be removed or retyped.")
    ] = False,
    warm_start: Annotated[
        bool, Option("--warm-start", help="Continue from the served model.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the last checkpoint, if there is one.")
    ] = False,
    checkpoint_seconds: Annotated[float, Option(min=0, help="Between checkpoints.")] = 60,
    device: Literal["auto", "cpu", "cuda"] = "cpu",
    home: HomeFlag = None,
    database_url: DatabaseFlag = None,
) -> None:
    """Import the sources, train, evaluate, store and promote. Exits 3 if the model is worse.

    On several processes: torchrun --nproc-per-node 2 -m feat2vec train
    """
    flags = dict(locals())
    is_distributed = "MASTER_ADDR" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if is_distributed and int(os.environ["RANK"]):
        from feat2vec.model.training.helping import help_the_lead

        help_the_lead(device)
    else:
        opened = _home(flags.pop("home"), flags.pop("database_url"))
        _train(opened, is_distributed=is_distributed, **flags)


@app.command()
def serve(
    host: Annotated[str | None, Option(help="[default: 127.0.0.1]")] = None,
    port: PortFlag = None,
    workers: Annotated[int | None, Option(help="Processes.  [default: 1]")] = None,
    read_keys: Annotated[str | None, Option(help="Keys that may read, with commas.")] = None,
    write_keys: Annotated[str | None, Option(help="Keys that may also write.")] = None,
    no_auth: Annotated[bool | None, Option("--no-auth", help="No key beyond loopback.")] = None,
    access_log: Annotated[bool | None, Option(help="Log each request.  [default: on]")] = None,
    queue_size: Annotated[
        int | None, Option(help="Slow requests before 429.  [default: 64]")
    ] = None,
    compact_after: Annotated[int | None, Option(help="Changes.  [default: 5000]")] = None,
    home: HomeFlag = None,
    database_url: DatabaseFlag = None,
) -> None:
    """Serve the promoted model."""
    _serve(_server_settings(**locals()))


@app.command()
def evaluate(
    test: Annotated[Path | None, Option(help="New rows of one table to score on.")] = None,
    table: Annotated[str | None, Option(help="The table that they belong to.")] = None,
    model: Annotated[str | None, Option(help="[default: the served one]")] = None,
    as_json: JsonFlag = False,
    home: HomeFlag = None,
    database_url: DatabaseFlag = None,
) -> None:
    """Show the held-out report made in training, or score on new data."""
    from feat2vec import display, workflows
    from feat2vec.service.registry import Registry

    opened = _home(home, database_url).migrate()
    version = Registry(opened.database).get(model or workflows.served_version(opened)).version
    if test is None:
        report = opened.load(version).report
    else:
        report = {"tasks": workflows.evaluate(opened, version, test, table)}
    if as_json:
        print(json.dumps({"model": version} | report, indent=2))
        return
    display.print_report(report)
    if test is None:
        print(f"report: {opened.models / version / 'report.html'}")


@app.command()
def export(
    output: Annotated[Path, Argument(help="The folder to write to.")] = Path("export"),
    target: Annotated[str | None, Option(help="A table, or table.field.")] = None,
    table: Annotated[str | None, Option(help="With --top-k: whose neighbours.")] = None,
    top_k: Annotated[int | None, Option(min=1, max=1000, help="Neighbours, not vectors.")] = None,
    format: Literal["parquet", "csv", "numpy", "pgvector", "word2vec", "projector"] = "parquet",
    home: HomeFlag = None,
    database_url: DatabaseFlag = None,
) -> None:
    """Write vectors, or the top k of every record, to files."""
    from feat2vec import exporting

    snapshot = exporting.current_snapshot(_home(home, database_url).migrate())
    if top_k is None:
        paths = exporting.write_vectors(snapshot, target or table, output, format)
    else:
        paths = exporting.write_neighbours(snapshot, table, target, top_k, output, format)
    for path in paths:
        print(f"wrote {path}")


@models.command("list")
def list_models(
    as_json: JsonFlag = False, home: HomeFlag = None, database_url: DatabaseFlag = None
) -> None:
    """Show every stored model."""
    from feat2vec import display
    from feat2vec.service.registry import Registry

    opened = _home(home, database_url).migrate()
    entries, served = Registry(opened.database).entries(), opened.catalogue.state().served
    if as_json:
        print(
            json.dumps([e._asdict() | {"served": e.version == served} for e in entries], indent=2)
        )
    else:
        display.print_models(entries, served)


@models.command()
def promote(
    version: str, force: ForceFlag = False, home: HomeFlag = None, database_url: DatabaseFlag = None
) -> None:
    """Serve a stored model."""
    from feat2vec import workflows

    workflows.promote(_home(home, database_url), version, force)
    print(f"serving {version}")


@models.command()
def rollback(home: HomeFlag = None, database_url: DatabaseFlag = None) -> None:
    """Serve the model that was served before. Records stay as they are."""
    from feat2vec import workflows

    print(f"serving {workflows.roll_back(_home(home, database_url))}")


@models.command()
def prune(home: HomeFlag = None, database_url: DatabaseFlag = None) -> None:
    """Delete models older than the served one and the two before it."""
    from feat2vec import workflows

    pruned = workflows.prune(_home(home, database_url))
    print("\n".join(f"deleted {version}" for version in pruned) or "nothing to delete")


def _train(home: "Home", config: Path, **flags: Any) -> None:
    from feat2vec import display, workflows

    options = workflows.Options(**flags)
    # Data that does not fit in memory lies in temporary files, and /tmp may be memory itself.
    tempfile.tempdir = os.environ.get("TMPDIR") or str(home.path)
    with display.progress_bar() as progress:
        model, changes, regressions = workflows.train(home, config, options, progress)
    display.print_report(model.report)
    print(f"report: {home.models / model.version / 'report.html'}")
    if regressions:
        raise workflows.Refused(
            f"{model.version} is not promoted, and nothing is imported: "
            f"{'; '.join(regressions)}. --force overrides"
        )
    for name, (written, deleted) in changes.items():
        print(f"imported {name}: {written:,} written, {deleted:,} deleted")
    print(f"{'promoted' if options.promote else 'stored, not promoted:'} {model.version}")


def _serve(settings: "Settings") -> None:
    from feat2vec.service import server

    server.serve(settings)


def _settings(kind: type[Chosen], flags: dict[str, Any]) -> Chosen:
    import pydantic

    from feat2vec.model.errors import first_problem

    given = {k: v for each in (_shared, flags) for k, v in each.items() if v is not None}
    try:
        return kind(**given)
    except pydantic.ValidationError as error:
        raise first_problem(error) from None


def _server_settings(**flags: Any) -> "Settings":
    from feat2vec.service.settings import Settings

    return _settings(Settings, flags)


def _home(home: Path | None, database_url: str | None) -> "Home":
    from feat2vec.service.settings import Storage

    return _settings(Storage, {"home": home, "database_url": database_url}).open()


def main() -> None:
    # OpenMP's threads spin long for each other, which makes training many times slower as soon as
    # anything else, such as the server, wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(prog_name="feat2vec")
    except Exception as error:
        from feat2vec.model.errors import Feat2VecError

        if not isinstance(error, Feat2VecError | OSError | MemoryError):
            raise
        print("error:", " ".join(str(error).splitlines()) or "out of memory", file=sys.stderr)
        code = getattr(error, "code", "unavailable")
        sys.exit({"refused": REFUSED, "unavailable": FAILURE}.get(code, MISTAKE))
