import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.errors import SegFusionError
from seg_fusion_ros.files.yaml import write_yaml

pytest.importorskip("torch", reason="needs the torch extra")

from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.training.recipe import Recipe, load_recipe


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_has_a_recipe_that_reads_back_as_it_was_stored(tmp_path, name):
    recipe = load_recipe(name.upper(), None, ["steps=7"])
    write_yaml(tmp_path / "recipe.yaml", recipe)
    assert load_recipe(None, str(tmp_path / "recipe.yaml")) == recipe
    assert load_recipe(None, name).network == name


def test_a_file_changes_the_networks_recipe_and_the_command_line_changes_that(tmp_path):
    path = tmp_path / "mine.yaml"
    text = "network: ABMDRNet\r\nsteps: 9\r\nbatch: 6\r\n"
    text += "optimiser: {rate: 1e-3}\r\nsettings:\r\n  fusion: Sum\r\n"
    path.write_text(text, "utf-8-sig")
    recipe = load_recipe(None, str(path), ["epochs=2", "batch=3"], {"batch": 5})
    assert (recipe.steps_for(11), recipe.optimiser.rate, recipe.optimiser.kind) == (5, 0.001, "sgd")
    assert (recipe.settings["fusion"], recipe.settings["bridging"]) == ("sum", 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimizer.rate=1", "unknown key 'optimizer'; did you mean 'optimiser'"),
        ("settings.unit=3", "settings: unknown key 'unit'; did you mean 'units'"),
        ("optimiser.rate=-1", "optimiser.rate: Input should be greater than 0"),
        ("size=9x9", "is not WIDTHxHEIGHT, each 48 to 2048"),
        ("augmentation.zoom=[2, 1]", "give the smaller first"),
        ("network=light", "given as both fcn and light"),
        ("version=2", "upgrade seg_fusion_ros"),
        ("steps", "write it as KEY=VALUE"),
        ("steps=[", "is not valid YAML"),
    ],
)
def test_a_wrong_change_is_named(change, message):
    with pytest.raises(SegFusionError, match=message):
        load_recipe("fcn", None, [change])


@given(
    st.lists(st.sampled_from([*Recipe.model_fields, "rate", "zoom", "units", ""]), max_size=3),
    st.text("0123x.-e[]{}:, nul&*!²", max_size=8),
)
def test_any_change_gives_a_recipe_or_a_message(keys, value):
    try:
        load_recipe("fcn", None, [f"{'.'.join(keys)}={value}"])
    except SegFusionError as error:
        message = str(error)
    else:
        return
    assert message.startswith(("--set", "the network"))
