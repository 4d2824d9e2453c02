"""`seg-fusion import-model` for real architectures, randomly initialised."""

import json
import os
import subprocess

import numpy as np
import pytest

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY
from support.builders import SEG_FUSION, in_process
from support.foreign import tensor_of, write_pretrained

torch = pytest.importorskip("torch", reason="needs the torch extra")
transformers = pytest.importorskip("transformers", reason="needs the torch extra")

from seg_fusion_ros.importing.hugging_face import load_model
from seg_fusion_ros.importing.model_files import locate


def assert_it_answers_as_the_library_does(model, out):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    inputs = transformers.SegformerImageProcessor(do_resize=False)(pixels, return_tensors="pt")
    with torch.no_grad():
        log_p = model(**inputs).logits[0].log_softmax(0).permute(1, 2, 0).numpy()
    assert len(np.unique(log_p.argmax(axis=2))) > 2
    assert (
        np.abs(LOG_PROBABILITY[tensor_of(out, pixels)] - np.maximum(log_p, -255 / 16)).max() < 0.04
    )


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_folder_of_150_classes_is_imported_and_its_code_is_not_run(tmp_path):
    model = write_pretrained(tmp_path / "hub", "upernet", 150)
    (tmp_path / "hub/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    kinds = ("AutoConfig", "AutoModelForSemanticSegmentation")
    edit_config(
        tmp_path / "hub", auto_map=dict.fromkeys(kinds, "own.Own"), transformers_weights="own.bin"
    )
    in_process("import-model", tmp_path / "hub", "--out", tmp_path / "out")
    assert read_card(tmp_path / "out").class_names[::149] == ("thing 0", "thing 149")
    assert_it_answers_as_the_library_does(model, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


def test_a_name_is_fetched_through_the_hubs_cache(tmp_path):
    cache, commit = tmp_path / "cache/models--team--streets", "1" * 40
    model = write_pretrained(cache / "snapshots" / commit, "segformer", 19)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(commit)
    offline = os.environ | {"HF_HUB_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "1"}
    subprocess.run(
        [*SEG_FUSION, "import-model", "team/streets", "--out", tmp_path / "out"],
        env=offline,
        check=True,
    )
    assert read_card(tmp_path / "out").provenance.origin == "team/streets"
    assert_it_answers_as_the_library_does(model, tmp_path / "out")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("pickle", "pytorch_model.bin could run code"),
        ("own architecture", "model_type 'own' is not one of .*never run"),
        ("classes", "weights do not fit config.json in decode_head.classifier"),
        ("no head", "has no weights for decode_head.* random scores"),
        ("backbone", "its backbone is in other files"),
        ("cut", "cannot be loaded"),
    ],
)
def test_an_unfit_folder_is_refused_with_the_cause(tmp_path, damage, message):
    model, weights = write_pretrained(tmp_path, "segformer", 19), tmp_path / "model.safetensors"
    if damage == "pickle":
        weights.rename(tmp_path / "pytorch_model.bin")
    elif damage == "own architecture":
        edit_config(tmp_path, model_type="own")
    elif damage == "classes":
        edit_config(tmp_path, id2label={"0": "a", "1": "b"})
    elif damage == "backbone":
        edit_config(tmp_path, backbone_config={"backbone": f"local-dir:{tmp_path}"})
    elif damage == "no head":
        model.segformer.save_pretrained(tmp_path)
    else:
        weights.write_bytes(weights.read_bytes()[:999])
    with pytest.raises(FileError, match=message):
        in_process("import-model", tmp_path, "--out", tmp_path / "out")


def test_it_loads_the_weights_that_were_named_and_no_others(tmp_path):
    model = write_pretrained(tmp_path, "segformer", 19)
    (tmp_path / "model.safetensors").rename(tmp_path / "best.safetensors")
    (tmp_path / "last.safetensors").write_text("other weights")
    with pytest.raises(FileError, match=r"holds best\.safetensors, last\.safetensors; give one"):
        locate(str(tmp_path), None)
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    pixels = torch.rand(1, 3, 64, 64)
    for typed in (tmp_path / "best.safetensors", tmp_path):
        loaded = load_model(locate(str(typed), None), "it")
        assert torch.allclose(loaded(pixels), model(pixels).logits, atol=1e-4)


def test_a_thermal_model_keeps_its_three_channels_under_one_mean(tmp_path):
    write_pretrained(tmp_path / "hub", "segformer", 19)
    flags = ["--modality", "thermal", "--normalise", "unit", "--window", "auto"]
    in_process("import-model", tmp_path / "hub", "--out", tmp_path / "out", *flags)
    assert read_card(tmp_path / "out").inputs[0].mean == (0, 0, 0)
