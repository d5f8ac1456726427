"""The `feat2vec` command. Each command imports what it needs, so that `--help` is instant."""

import json
import os
import sys
from collections.abc import Callable
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from typer import Argument, Option

from feat2vec.model.threads import configure_libraries

if TYPE_CHECKING:
    from feat2vec.service.settings import ServerSettings, StorageSettings
    from feat2vec.service.store.home import Home
    from feat2vec.workflows import Trained

EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_REFUSED = 2, 1, 3

SettingsType = TypeVar("SettingsType", bound="StorageSettings")
_STYLE: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **_STYLE)
models = typer.Typer(help="Add, list, promote, roll back and prune models.", **_STYLE)
app.add_typer(models, name="models")

ForceFlag = Annotated[bool, Option("--force", help="Override the checks.")]
PromoteFlag = Annotated[bool, Option(help="Serve the new model.")]
ShrinkFlag = Annotated[
    bool, Option("--allow-shrink", help="Let a source lose over 10% of its rows.")
]
SchemaChangeFlag = Annotated[
    bool, Option("--allow-schema-change", help="Let fields be removed or retyped.")
]
SourceWinsFlag = Annotated[
    bool, Option("--source-wins", help="Reset values written before the export.")
]
NewHomeFlag = Annotated[
    bool, Option("--new-home", help="Go on although the served model's home is lost.")
]
PortFlag = Annotated[int | None, Option(help="[default: 8000]")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
_storage: dict[str, Any] = {}


def _keep_storage_flags(
    *,
    home: Annotated[Path | None, Option(help="Where state lives.  [default: .feat2vec]")] = None,
    database_url: Annotated[str | None, Option(help="PostgreSQL, in place of SQLite.")] = None,
    database_schema: Annotated[
        str | None, Option(help="This project's, in PostgreSQL.  [default: feat2vec]")
    ] = None,
    bucket_url: Annotated[str | None, Option(help="Shared models: s3://name/folder.")] = None,
) -> None:
    _storage.update({name: value for name, value in locals().items() if value is not None})


def _with_storage_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the storage flags to a command, so that they work before or after its name."""
    own, added = signature(command), signature(_keep_storage_flags).parameters

    @wraps(command)
    def run(**flags: Any) -> None:
        _keep_storage_flags(**{name: flags.pop(name) for name in added})
        command(**flags)

    run.__annotations__ = command.__annotations__ | _keep_storage_flags.__annotations__
    vars(run)["__signature__"] = own.replace(parameters=[*own.parameters.values(), *added.values()])
    return run


@app.callback()
@_with_storage_flags
def _before_any_command() -> None:
    """One vector space for mixed records, searched live.

    Every setting of the server and of storage is also a FEAT2VEC_* variable.
    """


@app.command()
@_with_storage_flags
def demo(port: PortFlag = None) -> None:
    """Train on MovieLens in a home of its own, serve it, and print a request to try."""
    from feat2vec import demo as example

    folder = _storage.setdefault("home", Path(".feat2vec-demo"))
    _storage.update(database_url="", bucket_url="")
    if not any(folder.glob("models/[!.]*")):
        _train(_home(), example.write_files(folder / "data"))
    settings = _server_settings(port=port)
    print(example.welcome_message(settings.host, settings.port), flush=True)
    _serve(settings)


@app.command()
def init(
    files: Annotated[list[Path], Argument(help="CSV, JSON, workbooks, Parquet, or folders.")],
    output: Annotated[Path, Option("--output", "-o")] = Path("feat2vec.toml"),
    force: Annotated[bool, Option("--force", help="Overwrite the config.")] = False,
    encoding: Annotated[str | None, Option(help="Such as cp1252.  [default: utf-8]")] = None,
    sheet: Annotated[str | None, Option(help="Of a workbook with several tables.")] = None,
) -> None:
    """Write a commented feat2vec.toml with the tables and types found in your files."""
    from feat2vec.model.drafting import write_config

    for warning in write_config(files, output, force, encoding, sheet):
        print(warning, file=sys.stderr)
    print(f"wrote {output}: look it over, then run `feat2vec train {output}`")


@app.command()
@_with_storage_flags
def train(
    config: Annotated[Path, Argument()] = Path("feat2vec.toml"),
    promote: PromoteFlag = True,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what the import would change, and stop.")
    ] = False,
    force: ForceFlag = False,
    allow_shrink: ShrinkFlag = False,
    allow_schema_change: SchemaChangeFlag = False,
    source_wins: SourceWinsFlag = False,
    new_home: NewHomeFlag = False,
    warm_start: Annotated[
        bool, Option("--warm-start", help="Continue from the served model.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on from the last checkpoint, if there is one.")
    ] = False,
    checkpoint_seconds: Annotated[float, Option(min=0, help="Between checkpoints.")] = 60,
    device: Literal["auto", "cpu", "cuda"] = "cpu",
) -> None:
    """Import the sources, train, evaluate, store and promote. Exits 3 if a check refuses.

    On several processes: torchrun --nproc-per-node 2 -m feat2vec train
    """
    flags = dict(locals())
    is_distributed = "MASTER_ADDR" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    del flags["dry_run"]
    if not (is_distributed and int(os.environ["RANK"])):
        (_dry_run if dry_run else _train)(_home(), is_distributed=is_distributed, **flags)
    elif not dry_run:
        from feat2vec.model.training.worker_ranks import run_worker_rank

        run_worker_rank(device)


@app.command()
@_with_storage_flags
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
) -> None:
    """Serve the promoted model."""
    _serve(_server_settings(**locals()))


@app.command()
@_with_storage_flags
def evaluate(
    test: Annotated[Path | None, Option(help="New rows of one table to score on.")] = None,
    table: Annotated[str | None, Option(help="The table that they belong to.")] = None,
    model: Annotated[str | None, Option(help="[default: the served one]")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the held-out report made in training, or score on new data."""
    from feat2vec import display, workflows
    from feat2vec.service.store.registry import Registry

    opened = _home().migrate()
    version = Registry(opened.database).get(model or workflows.served_version(opened)).version
    if test is None:
        report = opened.load(version).report
    else:
        report = workflows.evaluate(opened, version, test, table)
        if report["already_stored"]:
            print(
                f"warning: {report['already_stored']:,} of the {report['rows']:,} rows are stored "
                "already. If the model was trained on them, these scores are too good",
                file=sys.stderr,
            )
    if as_json:
        print(json.dumps({"model": version} | report, indent=2))
        return
    display.print_report(report)
    if test is None:
        print(f"report: {opened.models / version / 'report.html'}")


@app.command()
@_with_storage_flags
def export(
    output: Annotated[Path, Argument(help="The folder to write to.")] = Path("export"),
    target: Annotated[str | None, Option(help="A table, or table.field.")] = None,
    table: Annotated[str | None, Option(help="With --top-k or --for: whose results.")] = None,
    top_k: Annotated[int | None, Option(min=1, max=1000, help="Neighbours, not vectors.")] = None,
    purpose: Annotated[
        Literal["similar", "recommend"],
        Option("--for", help="With recommend: users' and items' vectors for inner products."),
    ] = "similar",
    format: Literal["parquet", "csv", "numpy", "pgvector", "word2vec", "projector"] = "parquet",
) -> None:
    """Write vectors, or the top k of every record, to files."""
    from feat2vec import exporting

    home, recommends = _home().migrate(), purpose == "recommend"
    if top_k is not None:
        paths = exporting.write_neighbours(
            exporting.current_snapshot(home), table, target, top_k, output, format, recommends
        )
    elif recommends:
        snapshot = exporting.current_snapshot(home)
        paths = exporting.write_recommending_vectors(snapshot, table, target, output, format)
    else:
        paths = exporting.write_vectors(home, target or table, output, format)
    for path in paths:
        print(f"wrote {path}")


@models.command()
@_with_storage_flags
def add(
    path: Annotated[Path, Argument(help="A folder written by Model.save.")],
    records: Annotated[bool, Option(help="Import its records and interactions.")] = True,
    promote: PromoteFlag = True,
    force: ForceFlag = False,
    allow_shrink: ShrinkFlag = False,
    allow_schema_change: SchemaChangeFlag = False,
    source_wins: SourceWinsFlag = False,
    new_home: NewHomeFlag = False,
) -> None:
    """Store and promote a model that was trained in Python. Exits 3 if a check refuses."""
    flags = dict(locals())
    del flags["path"], flags["records"]
    from feat2vec import display, workflows

    home = _home()
    with display.progress_bar() as progress:
        added = workflows.add(home, path, workflows.Options(**flags), progress, records)
    if records and added.plan is None:
        print("kept the home's records, as the folder has none or older ones")
    _print_outcome(home, added, promote)


@models.command("list")
@_with_storage_flags
def list_models(as_json: JsonFlag = False) -> None:
    """Show every stored model."""
    from feat2vec import display
    from feat2vec.service.store.registry import Registry

    opened = _home().migrate()
    entries, served = Registry(opened.database).entries(), opened.catalogue.state().served
    if as_json:
        print(
            json.dumps([e._asdict() | {"served": e.version == served} for e in entries], indent=2)
        )
    else:
        display.print_models(entries, served)


@models.command()
@_with_storage_flags
def promote(version: str, force: ForceFlag = False) -> None:
    """Serve a stored model."""
    from feat2vec import workflows

    workflows.promote(_home(), version, force)
    print(f"serving {version}")


@models.command()
@_with_storage_flags
def rollback(force: ForceFlag = False) -> None:
    """Serve the model that was served before. Records stay as they are."""
    from feat2vec import workflows

    print(f"serving {workflows.roll_back(_home(), force)}")


@models.command()
@_with_storage_flags
def prune() -> None:
    """Delete models older than the two before the served one, and copies of erased records."""
    from feat2vec import workflows

    pruned = workflows.prune(_home())
    print("\n".join(f"deleted {version}" for version in pruned) or "nothing to delete")


def _train(home: "Home", config: Path, **flags: Any) -> None:
    from feat2vec import display, workflows

    options = workflows.Options(**flags)
    with display.progress_bar() as progress:
        trained = workflows.train(home, config, options, progress)
    _print_outcome(home, trained, options.promote)


def _print_outcome(home: "Home", trained: "Trained", is_promoted: bool) -> None:
    from feat2vec import display

    model, plan, refusal = trained
    display.print_report(model.report)
    print(f"report: {home.models / model.version / 'report.html'}")
    if plan:
        display.print_import(plan, "imported")
    if refusal:
        raise refusal
    print(f"{'promoted' if is_promoted else 'stored, not promoted:'} {model.version}")


def _dry_run(home: "Home", config: Path, **flags: Any) -> None:
    from feat2vec import display, workflows

    with display.progress_bar() as progress:
        plan, refusal = workflows.dry_run(home, config, workflows.Options(**flags), progress)
    display.print_import(plan, "would import")
    if refusal:
        raise refusal


def _serve(settings: "ServerSettings") -> None:
    from feat2vec.service import server

    server.serve(settings)


def _settings(kind: type[SettingsType], flags: dict[str, Any]) -> SettingsType:
    import pydantic

    from feat2vec.model.errors import first_problem

    given = _storage | {name: value for name, value in flags.items() if value is not None}
    try:
        return kind(**given)
    except pydantic.ValidationError as error:
        raise first_problem(error) from None


def _server_settings(**flags: Any) -> "ServerSettings":
    from feat2vec.service.settings import ServerSettings

    return _settings(ServerSettings, flags)


def _home() -> "Home":
    """Opens the home at the start of a command, and sends the process's temporary files there."""
    from feat2vec.service.settings import StorageSettings

    home = _settings(StorageSettings, {}).open()
    home.use_for_temporary_files()
    return home


def main() -> None:
    configure_libraries()
    try:
        app(prog_name="feat2vec")
    except Exception as error:
        from feat2vec.model.errors import Feat2VecError

        if not isinstance(error, Feat2VecError | OSError | MemoryError):
            raise
        print("error:", " ".join(str(error).splitlines()) or "out of memory", file=sys.stderr)
        code = getattr(error, "code", "unavailable")
        sys.exit({"refused": EXIT_REFUSED, "unavailable": EXIT_FAILURE}.get(code, EXIT_BAD_INPUT))
