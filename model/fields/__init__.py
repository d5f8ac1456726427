"""Field types. Each parses raw values and turns them into rows of an embedding table."""

from typing import Annotated, Any

import pydantic

from feat2vec.model.fields.base import Field
from feat2vec.model.fields.boolean import Boolean
from feat2vec.model.fields.category import Categories, Category
from feat2vec.model.fields.date import Date
from feat2vec.model.fields.image import Image
from feat2vec.model.fields.number import Number
from feat2vec.model.fields.ref import Ref
from feat2vec.model.fields.text import Text
from feat2vec.model.fields.vector import Vector

__all__ = ["AnyField", "Field"]


def _expand_shorthand(setting: Any) -> Any:
    return {"type": setting} if isinstance(setting, str) else setting


AnyField = Annotated[
    Boolean | Categories | Category | Date | Image | Number | Ref | Text | Vector,
    pydantic.Field(discriminator="type"),
    pydantic.BeforeValidator(_expand_shorthand),
]
