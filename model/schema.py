"""What `feat2vec.toml` says: tables, their fields, and the model's settings."""

import re
import tomllib
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic

from feat2vec.model.errors import BadInput, NotFound, first_problem, listed, show
from feat2vec.model.fields import AnyField, Field
from feat2vec.model.fields.base import Section
from feat2vec.model.fields.boolean import Boolean
from feat2vec.model.fields.category import Categories, Category
from feat2vec.model.fields.date import Date
from feat2vec.model.fields.number import Number


class ModelSettings(Section):
    dim: int = pydantic.Field(128, ge=2, le=4096)
    seed: int = pydantic.Field(0, ge=0, lt=2**32)
    epochs: int | None = pydantic.Field(None, ge=1)
    objective: Literal["softmax", "nce"] = "softmax"
    negatives: int = pydantic.Field(5, ge=1, le=1_000)
    alpha1: float = pydantic.Field(0.75, ge=0, le=1)
    alpha2: float = pydantic.Field(0.75, ge=0, le=1)


class Label(Section):
    field: str
    task: Literal["regression", "binary", "multiclass", "multilabel"]

    @property
    def type(self) -> AnyField:
        types = {"regression": Number, "binary": Boolean, "multiclass": Category}
        return types.get(self.task, Categories)(embed=False)  # type: ignore[no-any-return]


def check_encoding(name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f"{show(name)} is no encoding that Python knows, such as cp1252") from None
    return name


class Table(Section):
    source: Any = pydantic.Field(None, exclude=True)
    query: str | None = pydantic.Field(None, exclude=True)
    encoding: Annotated[str | None, pydantic.AfterValidator(check_encoding)] = pydantic.Field(
        None, exclude=True
    )
    sheet: str | None = pydantic.Field(None, exclude=True)
    columns: tuple[Annotated[str, pydantic.Field(min_length=1)], ...] | None = pydantic.Field(
        None, min_length=2, exclude=True
    )
    id: str | None = None
    weight: str | None = None
    time: str | None = None
    keep_days: float | None = pydantic.Field(None, gt=0, le=1e6, exclude=True)
    label: Label | None = None
    pairs: list[tuple[str, str]] | None = None
    fields: dict[str, AnyField] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_the_id_of_a_bare_table(cls, keys: Any) -> Any:
        return {"id": "id"} if keys == {} else keys

    @pydantic.field_validator("fields")
    @classmethod
    def _apply_supervised_defaults(cls, fields: dict[str, Field], info: Any) -> dict[str, Field]:
        if not info.data.get("label"):
            return fields
        return {name: field.with_supervised_defaults() for name, field in fields.items()}

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.refs and self.id is not None:
            raise ValueError("a table with `ref` fields holds interactions and has no `id`")
        if len(self.refs) not in (0, 2):
            raise ValueError("interactions have two `ref` fields; make any other a category")
        if not self.refs and (self.weight or self.time):
            raise ValueError("`weight` and `time` belong to a table with `ref` fields")
        if self.id in self.fields:
            raise ValueError(f"{self.id!r} is the id, so it cannot also be a field")
        if self.weight and self.stored[self.weight].shape != "number":
            raise ValueError("`weight` must name a number")
        if self.time and self.stored[self.time].shape not in ("date", "number"):
            raise ValueError("`time` must name a date or a number")
        if self.keep_days is not None and not self.is_dated:
            raise ValueError("`keep_days` needs interactions whose `time` is a date")
        if self.label:
            declared, needed = self.stored[self.label.field].type, self.label.type.type
            if declared != needed:
                raise ValueError(f"a {self.label.task} label is a {needed}, not a {declared}")
            if not (self.embedded or self.refs):
                raise ValueError("a `label` needs an embedded field to be predicted from")
        elif self.pairs is not None:
            raise ValueError("`pairs` needs a `label`")
        for pair in self.pairs or ():
            if len({*pair} & {*self.embedded, *self.refs}) != 2:
                raise ValueError(f"`pairs`: {list(pair)} does not name two embedded fields")
        return self

    @cached_property
    def stored(self) -> dict[str, Field]:
        """The fields that a record stores, apart from its id. Includes weight, time and label."""
        implied: dict[str, Field] = {}
        if self.weight:
            implied[self.weight] = Number(embed=False)
        if self.time:
            implied[self.time] = Date(embed=False)
        if self.label:
            implied[self.label.field] = self.label.type
        return implied | self.fields

    @cached_property
    def embedded(self) -> dict[str, Field]:
        """The fields with an extractor of their own."""
        label = self.label.field if self.label else None
        return {
            name: field
            for name, field in self.fields.items()
            if field.embed and name != label and name not in self.refs
        }

    @cached_property
    def refs(self) -> dict[str, str]:
        """The table that each ref field names, in the order of the fields' names."""
        fields = sorted(self.fields.items(), key=lambda named: named[0])
        return {name: field.ref_table for name, field in fields if field.ref_table is not None}

    @cached_property
    def is_dated(self) -> bool:
        """Whether the table has a `time` that is a date, and not a plain counter."""
        return self.time is not None and self.stored[self.time].shape == "date"

    @property
    def source_columns(self) -> list[str]:
        """The columns that its source must have."""
        groups = [field.column_group or [name] for name, field in self.stored.items()]
        return list(dict.fromkeys(chain(*groups, [] if self.id is None else [self.id])))

    @property
    def reads_files(self) -> bool:
        return isinstance(self.source, str | Path) and not str(self.source).startswith("env:")

    @property
    def roles(self) -> tuple[str, str]:
        """The names of the actor ref (the user, declared first) and of the item ref."""
        actor, chosen = (name for name in self.fields if name in self.refs)
        return actor, chosen

    def with_fields(self, fields: Mapping[str, Field]) -> "Table":
        """A copy with fields added or replaced. An implied field (weight, time or label) is added
        to `fields` only if it differs from its default."""
        changed = {name: field for name, field in fields.items() if field != self.stored.get(name)}
        keys = {key: getattr(self, key) for key in Table.model_fields}
        return Table(**keys | {"fields": self.fields | changed})


class Corpus(Section):
    """The `[corpus]` section, an alternative to `[tables]` that yields the table `words`."""

    source: str
    context: Literal["window", "dependency"] = "window"
    attributes: tuple[str, ...] = ()
    window: int = pydantic.Field(5, ge=1, le=100)
    min_count: int | None = pydantic.Field(None, ge=1)
    cutoff: float = pydantic.Field(2, gt=0, le=1e6)
    smoothing: bool = True
    pipeline: str = "en_core_web_sm"
    names: str | None = None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        taken = ["", "id", "word", "context"]
        if len({*self.attributes, *taken}) < len(self.attributes) + len(taken):
            raise ValueError("`attributes` must differ from each other, id, word and context")
        return self


class InteractionGroup(NamedTuple):
    """The interactions tables without a label from one table of users to one of items, such as
    views and purchases. One recommender learns from them all."""

    users: str
    items: str
    tables: tuple[str, ...]
    is_timed: bool
    """Whether any of the tables has a `time`."""


class Schema(Section):
    model: ModelSettings = ModelSettings()
    tables: dict[str, Table] = pydantic.Field(default_factory=dict)
    corpus: Corpus | None = pydantic.Field(None, exclude=True)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.tables) == bool(self.corpus):
            raise ValueError("give either [tables] or a [corpus]")
        for name, table in self.tables.items():
            if not re.fullmatch(r"\w[\w \-]{0,63}", name):
                raise ValueError(f"the table name {show(name)} may hold letters, digits, _ and -")
            for field, target in table.refs.items():
                if target not in self.searchable:
                    raise ValueError(f"{name}.{field} refers to {target!r}: no table with an id")
            if not (table.embedded or table.refs or name in self.linked):
                raise ValueError(f"the table {name!r} has no embedded field and no interactions")
        return self

    @cached_property
    def searchable(self) -> list[str]:
        return [name for name, table in self.tables.items() if table.id is not None]

    @cached_property
    def linked(self) -> set[str]:
        """The tables that interactions refer to."""
        return {target for table in self.tables.values() for target in table.refs.values()}

    @cached_property
    def labelled_targets(self) -> set[str]:
        """The tables that interactions with a label refer to. Predicting it needs rows for ids."""
        return {t for table in self.tables.values() if table.label for t in table.refs.values()}

    @cached_property
    def interaction_groups(self) -> list[InteractionGroup]:
        names: dict[tuple[str, ...], list[str]] = {}
        for name, table in self.tables.items():
            if table.refs and not table.label:
                names.setdefault(tuple(table.refs[ref] for ref in table.roles), []).append(name)
        return [
            InteractionGroup(users, items, tuple(own), any(self.tables[n].time for n in own))
            for (users, items), own in names.items()
        ]

    @cached_property
    def tables_with_taste(self) -> list[str]:
        """The tables of items, whose likeness gains from what users choose together."""
        items = dict.fromkeys(group.items for group in self.interaction_groups)
        return [name for name in items if name not in self.labelled_targets]

    @cached_property
    def tables_with_histories(self) -> list[str]:
        """The tables of users, whose vectors are made of their histories and have no id rows."""
        groups = self.interaction_groups
        with_rows = self.labelled_targets | {group.items for group in groups}
        return [name for name in dict.fromkeys(g.users for g in groups) if name not in with_rows]

    @cached_property
    def spaces(self) -> dict[str, frozenset[str]]:
        """For each table, the tables that share its vector space through interactions."""
        return self.connected_by(self.tables)

    def connected_by(self, names: Collection[str]) -> dict[str, frozenset[str]]:
        """For each table, all that the refs of the tables in `names` connect it with."""
        spaces = {name: frozenset([name]) for name in self.tables}
        for name in names:
            targets = self.tables[name].refs.values()
            joined = spaces[name].union(*(spaces[target] for target in targets))
            spaces |= dict.fromkeys(joined, joined)
        return spaces

    def table_named(self, name: str | None, keys: Collection[str] = ()) -> str:
        """Checks a table's name, or finds it from the keys of the records at hand."""
        if name is not None:
            if name not in self.tables:
                raise NotFound(f"no table {show(name)}; there are: {listed(self.tables)}", "table")
            return name
        candidates = self.searchable or list(self.tables)
        if len(self.tables) == 1:
            return candidates[0]
        fitting = [
            n for n, t in self.tables.items() if all(k == t.id or k in t.stored for k in keys)
        ]
        if keys and fitting and (len(candidates) > 1 or candidates[0] not in fitting):
            candidates = fitting
        if len(candidates) != 1:
            raise BadInput(f"say which `table` is meant: {listed(candidates)}", "table")
        return candidates[0]

    def widened(self, other: "Schema") -> "Schema":
        """Adds the tables and stored fields that only `other` has. After a rollback, clients may
        send fields that only one of the served model and the last import knows."""
        tables = other.tables | self.tables
        for name in self.tables.keys() & other.tables.keys():
            own = self.tables[name]
            extra = {
                key: field.model_copy(update={"embed": False})
                for key, field in other.tables[name].stored.items()
                if key not in own.stored and key != own.id and field.ref_table is None
            }
            tables[name] = own.with_fields(extra)
        return Schema.model_construct(model=self.model, tables=tables)

    def only(self, names: Collection[str]) -> "Schema":
        return Schema.model_construct(model=self.model, tables={n: self.tables[n] for n in names})

    def breaking_changes_from(self, earlier: "Schema") -> list[str]:
        """What an earlier schema stored and this one removes or retypes."""
        losses = []
        for name, old in earlier.tables.items():
            new = self.tables.get(name)
            if new is None:
                losses.append(f"the table {name} is removed")
                continue
            if (new.id is None, new.refs) != (old.id is None, old.refs):
                losses.append(f"the records of {name} are keyed differently")
            for key, field in old.stored.items():
                if key not in new.stored:
                    losses.append(f"{name}.{key} is removed")
                elif new.stored[key].shape != field.shape:
                    losses.append(f"{name}.{key} was {field.shape}, is {new.stored[key].shape}")
        return losses


Config = str | Path | Mapping[str, Any]


def read_config(config: Config, sources: Mapping[str, Any] | None = None) -> tuple[Schema, Path]:
    """The schema, and the folder that its paths are relative to. `sources` replace its own."""
    place = "the config" if isinstance(config, Mapping) else str(config)
    try:
        if isinstance(config, Mapping):
            settings, folder = config, Path.cwd()
        else:
            settings, folder = (
                tomllib.loads(Path(config).read_text("utf-8-sig")),
                Path(config).parent,
            )
        schema = Schema.model_validate(settings)
    except OSError as error:
        raise BadInput(f"{place}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"{place}: {error}") from error
    except pydantic.ValidationError as error:
        raise first_problem(error).at(place) from None
    for name, table in schema.tables.items():
        if table.refs and not table.label:  # as context, these would give away what is predicted
            own = table.embedded.keys() & {table.weight, table.time}
            stored = {key: table.fields[key].model_copy(update={"embed": False}) for key in own}
            schema.tables[name] = table.with_fields(stored)
    for name, source in (sources or {}).items():
        table = schema.tables[schema.table_named(name)]
        schema.tables[name] = table.model_copy(update={"source": source, "query": None})
    return schema, folder
