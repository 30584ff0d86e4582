"""The console and the commands' help cannot import the metrics, so their lists of names are checked here."""

import re
from pathlib import Path
from typing import get_type_hints

from ensembles.metrics import every_metric, metrics_for
from votary import console
from votary.cli.compare import compare
from votary.cli.experiment import start
from votary.experiments.bodies import METRIC_NAMES


def test_the_console_knows_every_metric_its_direction_and_where_an_experiment_can_use_it():
    source = (Path(console.__file__).parent / "static/format.js").read_text(encoding="utf-8")
    entries = re.findall(r'(\w+): \{ name: .*sense: (-?1)(?:, experiment: "(.*)")? \}', source)

    def task(name):
        if name == "cost":
            return "costs"
        if name in metrics_for(None):
            return "regression"
        return "classification" if name in metrics_for("abc") else "two classes"

    assert {name: (int(sense), where) for name, sense, where in entries} == {
        name: (metric.sign, task(name) if name in METRIC_NAMES else "")
        for name, metric in every_metric().items()
    }


def test_the_help_of_each_command_names_every_metric_that_it_takes():
    for command, names in ((compare, every_metric()), (start, METRIC_NAMES)):
        (option,) = get_type_hints(command, include_extras=True)["metric"].__metadata__
        assert set(re.findall(r"\w+", option.help)) & {*every_metric(), "reward"} == set(names)
