"""Frozen encoders and images, on tiny encoders that the tests make."""

import base64
import io
import pickle
import shutil
import struct
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow

import feat2vec
from feat2vec import workflows
from feat2vec.model.errors import BadInput, TooLarge
from feat2vec.model.fields.image import Image, picture_of
from feat2vec.model.inference.pretrained import Pretrained
from tests import data

COLOURS = ["red", "green", "blue", "yellow", "black", "white"]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
CONFIG = """
[tables.items]
source = "items.jsonl"
id = "id"
[tables.items.fields]
colour = "category"
title = { type = "text", extractor = "pretrained", model = "encoders/text" }
photo = { type = "image", model = "encoders/image" }
"""


def uri(picture, form="PNG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return f"data:image/{form.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def photo(number):
    plain = np.asarray(Pillow.new("RGB", (20, 20), COLOURS[number % 6]))
    noise = np.random.default_rng(number).integers(-25, 25, plain.shape)
    return Pillow.fromarray(np.clip(plain + noise, 0, 255).astype(np.uint8))


@pytest.fixture
def gallery(sqlite_site):
    torch.manual_seed(0)
    folder = sqlite_site.folder
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "nice", "thing", *COLOURS]
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(
        folder / "encoders/text"
    )
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **SIZES)).save_pretrained(
        folder / "encoders/text"
    )
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(
        folder / "encoders/image"
    )
    transformers.ViTModel(
        transformers.ViTConfig(image_size=16, patch_size=8, **SIZES)
    ).save_pretrained(folder / "encoders/image")
    for number in range(60):
        photo(number).save(folder / f"{number}.jpg")
    records = [
        {
            "id": f"i{n}",
            "colour": COLOURS[n % 6],
            "title": f"a {'nice ' * (n % 5)}{COLOURS[n % 6]} thing",
            "photo": f"{n}.jpg",
        }
        for n in range(60)
    ]
    data.write_lines(folder / "items.jsonl", records)
    (folder / "feat2vec.toml").write_text(CONFIG)
    return sqlite_site


def test_pictures_and_texts_are_served_from_the_model_folder_alone(gallery):
    gallery.train()
    shutil.rmtree(gallery.folder / "encoders")
    server = gallery.serve()
    for number, colour in enumerate(COLOURS, 600):
        for record in ({"photo": uri(photo(number))}, {"title": f"a {colour} thing"}):
            assert server.ids(record=record, target="items.colour", k=1) == [colour]

    new = {"id": "new", "photo": uri(photo(700))}
    server.put(new)
    (found,) = server.results(record={"photo": new["photo"]}, k=1, include=["embedding"])
    for record in (new, server.record("new")):
        assert (
            server.ask("POST", "/embed", {"records": [record]})["data"][0]["embedding"]
            == found["embedding"]
        )

    for place in (str(gallery.folder / "0.jpg"), "0.jpg", f"{server.url}/info"):
        error = server.ask("POST", "/similar", {"record": {"photo": place}}, 422)
        assert "expected a data: URI" in error["message"]
    server.ask("POST", "/embed", {"records": [new] * 33}, 413)


def test_no_value_meets_its_encoder_twice(gallery, monkeypatch):
    seen, run = [], Pretrained.__call__
    monkeypatch.setattr(
        Pretrained, "__call__", lambda self, values: seen.extend(values) or run(self, values)
    )
    gallery.train()
    gallery.home.catalogue.delete(gallery.home.catalogue.schema(), "items", "i0")
    gallery.train()
    workflows.roll_back(gallery.home)
    assert len(seen) == len(set(seen)) == 60 + 30


def test_a_pickle_holds_the_encoder_and_still_finds_a_frames_pictures(gallery):
    folder, frame = gallery.folder, pd.read_json(gallery.folder / "items.jsonl", lines=True)
    field = {"type": "image", "model": str(folder / "encoders/image"), "folder": str(folder)}
    model = feat2vec.train(data.catalogue(frame, {"colour": "category", "photo": field}, epochs=1))
    expected, pickled = model.embed(frame[["photo"]]), pickle.dumps(model)
    shutil.rmtree(folder / "encoders")
    assert expected.any(axis=1).all()
    assert pickle.loads(pickled).embed(frame[["photo"]]) == pytest.approx(expected, abs=1e-5)


def test_a_missing_encoder_or_picture_is_named(gallery):
    (gallery.folder / "encoders/text/model.safetensors").unlink()
    with pytest.raises(BadInput, match="does not hold a text encoder"):
        feat2vec.train(gallery.folder / "feat2vec.toml")
    (gallery.folder / "7.jpg").unlink()
    with pytest.raises(BadInput, match=r"line 8, column 'photo': the image file '7\.jpg'"):
        feat2vec.train(gallery.folder / "feat2vec.toml")


@pytest.mark.parametrize(
    ("picture", "form", "colour"),
    [
        (Pillow.new("RGB", (2000, 900), (200, 30, 30)), "WEBP", (200, 30, 30)),
        (Pillow.new("L", (9, 9), 90), "JPEG", (90, 90, 90)),
        (Pillow.new("I;16", (9, 9), 90 * 257), "PNG", (90, 90, 90)),
        (Pillow.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Pillow.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Pillow.new("RGB", (9, 9), (0, 0, 255)).convert("P"), "GIF", (0, 0, 255)),
    ],
)
def test_images_as_people_have_them(picture, form, colour):
    stored = Image().parse(uri(picture, form))
    assert picture_of(stored).getpixel((4, 4)) == pytest.approx(colour, abs=5)
    assert max(picture_of(stored).size) <= 384
    assert Image().parse(stored) == stored


def exif(orientation):
    """With `XResolution` as text, as some programs write it. Pillow would refuse to."""
    tags = struct.pack("<HHII", 0x0112, 3, 1, orientation) + struct.pack(
        "<HHI4s", 0x011A, 2, 3, b"72"
    )
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "corner"),
    list(enumerate([(0, 0), (39, 0), (39, 19), (0, 19), (0, 0), (19, 0), (19, 39), (0, 39)], 1)),
)
def test_a_rotated_photograph_is_stored_upright(form, orientation, corner):
    picture = Pillow.new("L", (40, 20))
    picture.paste(255, (0, 0, 8, 8))
    stored = picture_of(Image().parse(uri(picture, form, exif=exif(orientation))))
    assert stored.size == ((40, 20) if orientation < 5 else (20, 40))
    assert min(stored.getpixel(corner)) > 200


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@given(at=st.integers(6, 43), byte=st.integers(0, 255), end=st.integers(7, 60))
def test_damaged_tags_do_not_cost_the_picture(form, at, byte, end):
    tags = bytearray(exif(6))
    tags[at] = byte
    stored = Image().parse(uri(Pillow.new("RGB", (4, 2)), form, exif=bytes(tags[:end])))
    assert sorted(picture_of(stored).size) == [2, 4]


def test_bad_images_are_refused(monkeypatch):
    whole = uri(photo(1), "JPEG")
    for broken in (whole[: len(whole) // 8 * 4 + 3], "data:image/png;base64,AAAA", "data:,é"):
        with pytest.raises(BadInput, match=r"damaged|base64"):
            Image().parse(broken)
    for huge in (uri(Pillow.new("1", (8000, 7000))), "data:image/png;base64," + "A" * (14 << 20)):
        with pytest.raises(TooLarge):
            Image().parse(huge)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(BadInput, match=r"\[pretrained\] extra"):
        Image().parse(whole)
