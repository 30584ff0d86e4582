"""Generated notebooks get their own answers, or a refusal that names the key which gives them.

Set TEST_SEEDS, as in `TEST_SEEDS=0:1000`, to choose the recipes. The counts are printed.
"""

import json
import os
import sys
from collections import Counter

import pytest

from tests.ensembles.recipes.judging import BUILDS, judge, needs_rounds
from tests.needs import ROOT
from tests.other_libraries import environments, python_of, run

pytestmark = [pytest.mark.needs("boosters"), pytest.mark.timeout(3600)]

CHOSEN = range(*map(int, os.environ["TEST_SEEDS"].split(":"))) if "TEST_SEEDS" in os.environ else None
SERVED_WITH_DATA = 0.95  # the least share of the recipes, with no key


def outcomes(python, seeds, folder, capsys):
    """By seed and build, for recipes that this Python runs."""
    run(python, "-m", "tests.ensembles.recipes.notebook", folder, *seeds, cwd=ROOT)
    found = {(seed, build): judge(folder / str(seed), build) for seed in seeds for build in BUILDS}
    with capsys.disabled():
        rounds = sum(needs_rounds(folder / str(seed)) for seed in seeds)
        print(f"\n{len(seeds)} recipes, of which {rounds} are given `rounds` unless they have `expect`")
        for build in BUILDS:
            counts = Counter(found[seed, build].kind for seed in seeds)
            print(
                f"  {build}:", ", ".join(f"{counts[k]} {k}" for k in ("right", "settled", "refused", "wrong"))
            )
    return found


def is_acceptable(build, outcome):
    return outcome.kind == "right" or (outcome.kind == "settled" and build != "expect")


def assert_acceptable(found, folder):
    lines = [
        f"{seed} ({json.loads((folder / str(seed) / 'recipe.json').read_text())['about']}), "
        f"{build}: {outcome.kind} {outcome.detail}"
        for (seed, build), outcome in found.items()
        if not is_acceptable(build, outcome)
    ]
    assert not lines, "\n".join([f"The files are in {folder}.", *lines])


@pytest.mark.parametrize(
    "seeds",
    [CHOSEN] if CHOSEN else [range(4), pytest.param(range(4, 50), marks=pytest.mark.slow)],
    ids=lambda seeds: f"{seeds.start}:{seeds.stop}",
)
def test_a_recipe_gets_its_notebooks_answers(seeds, tmp_path, capsys):
    found = outcomes(sys.executable, seeds, tmp_path, capsys)
    assert_acceptable(found, tmp_path)
    if len(seeds) >= 40:
        assert sum(found[seed, "data"].kind == "right" for seed in seeds) >= SERVED_WITH_DATA * len(seeds)


@pytest.mark.slow
@pytest.mark.needs("libraries")
def test_so_does_one_from_other_versions_unless_it_is_refused_for_that(tmp_path, capsys):
    served = set()
    for number, environment in enumerate(environments()):
        seeds = CHOSEN or range(1000 + 4 * number, 1004 + 4 * number)
        found = outcomes(python_of(environment), seeds, folder := tmp_path / environment, capsys)
        assert_acceptable({at: each for at, each in found.items() if each.code != "other_version"}, folder)
        served |= {environment for each in found.values() if each.kind == "right"}
    assert len(served) > len(environments()) / 2, "refusing every file would also give no wrong answer"
