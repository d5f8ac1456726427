"""spaCy pipelines, which tag and parse plain text."""

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from feat2vec.model.errors import BadInput, import_extra, listed, show

_ATTRIBUTES = {
    "lemma": "lemma_",
    "upos": "pos_",
    "xpos": "tag_",
    "feats": "morph",
    "deprel": "dep_",
    "entity": "ent_type_",
}
_NEEDED_FOR = {"parser": "deprel", "ner": "entity", "lemmatizer": "lemma"}


def readers_of(attributes: Sequence[str]) -> list[str]:
    """The names of these attributes on spaCy's `Token`."""
    for name in attributes:
        if name not in _ATTRIBUTES:
            raise BadInput(f"spaCy gives no {show(name)}; it gives: {listed(_ATTRIBUTES)}")
    return [_ATTRIBUTES[name] for name in attributes]


def find_pipeline(name: str, base: Path) -> Path:
    """The folder of a pipeline's data, from its path or the name of its installed package."""
    package = find_spec(name) if name.isidentifier() else None
    for place in [base / name, *map(Path, (package and package.submodule_search_locations) or ())]:
        for config in [*place.glob("config.cfg"), *place.glob("*/config.cfg")]:
            return config.parent
    raise BadInput(f"the spaCy pipeline {name!r} is neither installed nor a folder")


def load_pipeline(folder: Path, attributes: Collection[str]) -> Any:
    """Without the slow components that none of the attributes needs."""
    unused = [part for part, attribute in _NEEDED_FOR.items() if attribute not in attributes]
    try:
        return import_extra("spacy", "spacy").load(folder, exclude=unused)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"{folder} does not hold a spaCy pipeline: {cause}") from error


class Tagger:
    """Writes texts as `Dogs/NNS bark/VBP`."""

    def __init__(self, folder: Path, attribute: str) -> None:
        (self._reader,) = readers_of([attribute])
        self._pipeline = load_pipeline(folder, [attribute])

    def __call__(self, texts: Sequence[str]) -> list[str]:
        # stops spaCy's vocabulary from growing with each request
        with self._pipeline.memory_zone():
            return [
                " ".join(f"{w.text}/{getattr(w, self._reader)}" for w in words if not w.is_space)
                for words in self._pipeline.pipe(texts)
            ]
