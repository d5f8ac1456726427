"""Each family of pretrained encoders gives the vector that it was trained to give."""

import json
from hashlib import sha256

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import save_file
from torch.nn.functional import normalize

from feat2vec.model.errors import BadInput
from feat2vec.model.fields.image import Image, picture_of
from feat2vec.model.fields.text import Text
from feat2vec.model.inference.backbones import Backbone, FeatureCache
from tests.model.inference.test_pretrained import SIZES, photo, uri

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[MASK]", "a", "b", "nice", "thing", "query", "[SEP]"]
TEXTS = ["a nice thing", "thing", "a nice nice nice nice thing"]
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 16}
TOWER = TEXT | {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": len(WORDS) - 1}
VISION = SIZES | {"image_size": 16, "patch_size": 8}
PICTURES = [Image().parse(uri(photo(number))) for number in range(2)]


def saved(folder, kind, **config):
    torch.manual_seed(0)
    network = getattr(hf, kind)(getattr(hf, kind).config_class(**config)).eval()
    network.save_pretrained(folder)
    return network


def save_tokenizer(folder, inputs=("input_ids", "attention_mask")):
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    tokenizer = hf.BertTokenizer(vocabulary, model_input_names=list(inputs))
    tokenizer.save_pretrained(folder)
    return lambda text, **options: tokenizer(text, return_tensors="pt", **options)


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def save_modules(folder, pooling, *more):
    names = [("Transformer", ""), ("Pooling", "1_Pooling"), *more]
    modules = [{"type": f"sentence_transformers.models.{k}", "path": path} for k, path in names]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", pooling)


def vectors(folder, values, digest=None):
    """From the copy of the encoder that a model folder would hold."""
    is_image = values is PICTURES
    field = Image(model=".") if is_image else Text(extractor="pretrained", model=".")
    fetched = Backbone.fetch(field, folder, FeatureCache())
    fetched.copy_to(folder / "copy")
    copy = Backbone(field, folder / "copy", digest or fetched.digest, FeatureCache())
    return np.array(copy.features(values, remember=False))


def unit(rows):
    return pytest.approx(normalize(torch.stack(list(rows)).flatten(1)).detach().numpy(), abs=1e-5)


@pytest.fixture
def states(tmp_path):
    """Gives a text's token vectors from a BERT in `tmp_path`, without any padding."""
    network, tokens = saved(tmp_path, "BertModel", **TEXT), save_tokenizer(tmp_path)
    return lambda text: network(**tokens(text)).last_hidden_state[0]


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        (None, lambda s: s.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode_lasttoken": True}, lambda s: s[-1]),
        ({"pooling_mode": "cls"}, lambda s: s[0]),
        ({"pooling_mode": "weightedmean"}, lambda s: torch.arange(1.0, len(s) + 1) @ s),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True},
            lambda s: torch.cat([s.amax(0), s.mean(0)]),
        ),
    ],
)
def test_texts_are_pooled_as_the_models_files_say(tmp_path, states, config, pool):
    if config:
        save_modules(tmp_path, config)
    assert vectors(tmp_path, TEXTS) == unit(pool(states(text)) for text in TEXTS)


def test_a_dense_layer_a_prompt_and_a_length_are_followed(tmp_path, states):
    pooling = {"pooling_mode": "mean", "include_prompt": False}
    save_modules(tmp_path, pooling, ("Dense", "2_Dense"), ("Normalize", "3_Normalize"))
    write_json(tmp_path / "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
    dense = torch.nn.Linear(32, 8)
    save_file(dense.state_dict(prefix="linear."), tmp_path / "2_Dense/model.safetensors")
    prompts = {"prompts": {"short": "query "}, "default_prompt_name": "short"}
    write_json(tmp_path / "config_sentence_transformers.json", prompts)
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 6})
    read = ["query a nice thing", "query thing", "query a nice nice"]
    assert vectors(tmp_path, TEXTS) == unit(dense(states(t)[2:].mean(0)).tanh() for t in read)


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel", "CLIPTextModel"])
def test_an_image_text_model_reads_texts_with_its_text_half(tmp_path, kind):
    config = TOWER if kind == "CLIPTextModel" else {"text_config": TOWER, "vision_config": VISION}
    network, is_siglip = saved(tmp_path, kind, **config), kind == "SiglipModel"
    tokens = save_tokenizer(tmp_path, ["input_ids"] + ["attention_mask"] * (not is_siglip))
    options = {"padding": is_siglip and "max_length", "truncation": True, "max_length": 16}
    read, texts = getattr(network, "get_text_features", network), [*TEXTS, "nice " * 30]
    assert vectors(tmp_path, texts) == unit(read(**tokens(t, **options))[1][0] for t in texts)


@pytest.mark.parametrize("kind", ["T5Model", "T5EncoderModel"])
def test_t5_reads_texts_with_its_encoder(tmp_path, kind):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    network, tokens = (
        saved(tmp_path, kind, vocab_size=len(WORDS), **sizes),
        save_tokenizer(tmp_path),
    )
    assert vectors(tmp_path, TEXTS) == unit(network.encoder(**tokens(t))[0].mean(1) for t in TEXTS)


SWIN = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
SWIN |= {"depths": [1, 1], "num_heads": [1, 1]}


def pixels(folder):
    processor = hf.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return processor(list(map(picture_of, PICTURES)), return_tensors="pt")


@pytest.mark.parametrize(
    ("kind", "config", "pool"),
    [
        ("SwinModel", SWIN, lambda output: output.last_hidden_state.mean(1)),
        ("ViTModel", VISION, lambda output: output.last_hidden_state[:, 0]),
        ("Dinov2Model", VISION, lambda output: output.last_hidden_state[:, 0]),
        ("IJepaModel", VISION, lambda output: output.last_hidden_state.mean(1)),
        ("BeitModel", VISION, lambda output: output.pooler_output),
        ("SiglipVisionModel", VISION, lambda output: output.pooler_output),
        ("ResNetModel", {"hidden_sizes": [8], "depths": [1]}, lambda output: output.pooler_output),
    ],
)
def test_images_are_pooled_as_their_network_was_trained(tmp_path, kind, config, pool):
    output = saved(tmp_path, kind, **config)(**pixels(tmp_path))
    assert vectors(tmp_path, PICTURES) == unit(pool(output))


def test_models_of_format_1_keep_their_pooling(tmp_path, states):
    """Their folders have a `modules.json`, but not the files that it names."""
    digest = sha256().hexdigest()[:16]
    save_modules(tmp_path, {"pooling_mode": "cls"})
    (tmp_path / "1_Pooling/config.json").unlink()
    assert vectors(tmp_path, TEXTS, digest) == unit(states(text).mean(0) for text in TEXTS)
    output = saved(tmp_path / "swin", "SwinModel", **SWIN)(**pixels(tmp_path / "swin"))
    assert vectors(tmp_path / "swin", PICTURES, digest) == unit(output.last_hidden_state[:, 0])


def test_an_encoder_that_cannot_be_followed_is_refused(tmp_path, states):
    save_modules(tmp_path, {"pooling_mode": "cls"}, ("LSTM", "2_LSTM"))
    with pytest.raises(BadInput, match="the module LSTM in '2_LSTM' is not supported"):
        vectors(tmp_path, TEXTS)
    saved(tmp_path / "swin", "SwinModel", **SWIN)
    save_tokenizer(tmp_path / "swin")
    with pytest.raises(BadInput, match="does not hold a text encoder"):
        vectors(tmp_path / "swin", TEXTS)
