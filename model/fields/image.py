"""Images, stored as JPEG data URIs after downscaling and EXIF rotation."""

import base64
import binascii
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic

from feat2vec.model.errors import BadInput, TooLarge, import_extra, show
from feat2vec.model.fields.base import Field, is_blank
from feat2vec.model.fields.encoders import Components, Encoder
from feat2vec.model.limits import LIMITS

MAX_SIDE = 384
STORED_PREFIX = "data:image/jpeg;base64,"
_OUR_COMMENT = b"feat2vec"
_ORIENTATION_TAG = 0x0112
_TRANSPOSITIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
"""What undoes each EXIF orientation."""


class Image(Field):
    type: Literal["image"] = "image"
    extractor: Literal["pretrained"] = "pretrained"
    model: str = "facebook/dinov2-small"
    folder: str = pydantic.Field(".", exclude=True)
    """The base folder of image paths in the source, relative to the config file."""

    extractors: ClassVar[tuple[str, ...]] = ("pretrained",)
    is_image: ClassVar[bool] = True

    @property
    def pretrained_model(self) -> str:
        return self.model

    def parse(self, raw: Any) -> str | None:
        if is_blank(raw):
            return None
        if not isinstance(raw, str) or not raw.startswith("data:"):
            raise BadInput(f"expected a data: URI in base64, got {show(raw)}")
        _check_size(len(raw.partition(",")[2].rstrip("=")) * 3 // 4)
        return _shrink(_bytes_of(raw))

    def parse_cell(self, raw: str, folder: Path) -> str | None:
        if is_blank(raw) or raw.startswith("data:"):
            return self.parse(raw)
        path = folder / self.folder / raw
        try:
            _check_size(path.stat().st_size)
            return _shrink(path.read_bytes())
        except (OSError, ValueError) as error:
            raise BadInput(f"the image file {show(raw)} cannot be read") from error

    def fit(self, values: Sequence[Any]) -> dict[str, Any]:
        return Components.centred(values)

    def encoder(self, state: dict[str, Any]) -> Encoder:
        return Components(state)


def picture_of(stored: str) -> Any:
    return import_extra("PIL.Image", "pretrained").open(io.BytesIO(_bytes_of(stored)))


def _bytes_of(uri: str) -> bytes:
    try:
        return base64.b64decode(uri.partition(";base64,")[2])
    except (binascii.Error, ValueError) as error:
        raise BadInput("the data: URI is not valid base64") from error


def _check_size(size: int) -> None:
    if size > LIMITS.image_bytes:
        raise TooLarge(f"the image is larger than {LIMITS.image_bytes >> 20} MiB")


def _shrink(data: bytes) -> str:
    pillow = import_extra("PIL.Image", "pretrained")
    too_many_pixels = TooLarge(f"the image has more than {LIMITS.image_pixels:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = pillow.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "GIF"])
        if picture.width * picture.height > LIMITS.image_pixels:
            raise too_many_pixels
        is_ours = picture.info.get("comment") == _OUR_COMMENT and picture.format == "JPEG"
        if is_ours and picture.mode == "RGB" and max(picture.size) <= MAX_SIDE:
            picture.load()  # only validate: recompressing would change its vector
        else:
            data = _small_jpeg(picture, pillow)
    except pillow.DecompressionBombError:
        raise too_many_pixels from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadInput("the image is damaged, or is not JPEG, PNG, WebP or GIF") from error
    return STORED_PREFIX + base64.b64encode(data).decode()


def _upright(picture: Any, pillow: Any) -> Any:
    """Pillow's `exif_transpose` also writes all tags back, and fails on one of the wrong type."""
    picture.load()
    try:
        with warnings.catch_warnings(action="ignore"):
            name = _TRANSPOSITIONS.get(picture.getexif().get(_ORIENTATION_TAG))
    except Exception:  # Pillow fails on damaged tags in many ways, but the picture is whole
        return picture
    return picture if name is None else picture.transpose(pillow.Transpose[name])


def _small_jpeg(picture: Any, pillow: Any) -> bytes:
    picture.draft("RGB", (MAX_SIDE, MAX_SIDE))
    picture = _upright(picture, pillow)
    if picture.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
        picture = picture.point(lambda level: level / 257)
    picture = picture.convert("RGBA")
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    canvas = pillow.new("RGB", picture.size, "white")
    canvas.paste(picture, mask=picture)
    file = io.BytesIO()
    canvas.save(file, "JPEG", quality=90, comment=_OUR_COMMENT)
    return file.getvalue()
