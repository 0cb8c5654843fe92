import pytest

from engine.config.resolution import resolve
from engine.errors import UsageError
from engine.methods.catalog import METHODS
from engine.scenario.presets import PRESETS


def flat(**values):
    return resolve(values).flat()


@pytest.mark.parametrize("protocol", ["default", "regnn", "sea-er", "cglb", "cat"])
@pytest.mark.parametrize("method", ["bare", "regnn", "sea-er"])
def test_a_complete_config_resolves_to_itself(method, protocol):
    config = flat(method=method, protocol=protocol, dataset="cora")
    assert flat(**config) == config
    assert flat(**{key: value for key, value in config.items() if value is not None}) == config


def test_given_values_beat_the_method_which_beats_the_preset():
    own = flat(method="regnn")["hidden"]
    assert flat(method="bare", protocol="cat")["hidden"] == 256 != own
    assert flat(method="regnn", protocol="cat")["hidden"] == own
    assert flat(method="regnn", protocol="cat", hidden=7)["hidden"] == 7


def test_the_default_protocol_is_the_same_for_every_method():
    assert len({resolve({"method": name}).protocol.model_dump_json() for name in METHODS}) == 1


def test_either_way_of_sizing_tasks_replaces_the_presets():
    photo = {"method": "bare", "protocol": "regnn", "dataset": "amazon-photo"}
    assert flat(**photo)["sizes"] == [2, 3, 3]
    assert flat(**photo, classes_per_task=4)["sizes"] is None
    assert flat(method="bare", sizes=[1, 2])["classes_per_task"] is None


@pytest.mark.parametrize("split", [[70, 10, 20], [0.7, 0.1, 0.2], "70/10/20"])
def test_spellings_of_a_split(split):
    assert flat(method="bare", split=split)["split"] == [70, 10, 20]


def test_presets_only_set_options_that_exist():
    for preset in PRESETS.values():
        assert {*preset.axes, *preset.training} <= flat(method="bare").keys()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"method": "regn"}, "Did you mean 'regnn'"),
        ({"protocol": "seaer"}, "Did you mean 'sea-er'"),
        ({"epocs": 3}, "Did you mean 'epochs'"),
        ({"budget": 0.1}, "bare has no option 'budget'; it belongs to .*sea-er"),
        ({"epochs": 0}, "epochs = 0: it must be greater than or equal to 1"),
        ({"epochs": True}, "valid integer"),
        ({"lr": float("nan")}, "finite"),
        ({"view": "3hop"}, "as in 3-hop"),
        ({"views": "local"}, "list in brackets"),
        ({"split": [60, 20, 30]}, "add up to 100"),
        ({"split": [100, 0, 0]}, "test need a share"),
        ({"sizes": [2], "classes_per_task": 2}, "not both"),
        ({"device": "gpu"}, "cpu, cuda"),
        ({"method": "sea-er", "budget": 1.5}, "share from 0.0 to 1.0"),
        ({"method": "sea-er", "sum_tolerance": 0.1}, "solver=cvxpy"),
    ],
)
def test_mistakes_name_the_cause(values, message):
    with pytest.raises(UsageError, match=message):
        resolve({"method": "bare", **values})
