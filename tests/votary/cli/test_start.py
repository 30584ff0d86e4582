"""What the quickest commands import. benchmarks/start.py has their times."""

import json
import sys

import pytest

from tests.programs import run
from votary.cli import COMMANDS
from votary.cli.output import print_table

SCRIPT = """
import sys
from votary.cli import main
try:
    main()
finally:
    print(*{"httpx", "numpy", "pydantic", "rich"} & sys.modules.keys())
"""


def output_and_imports(*arguments, **options):
    *lines, imported = run([sys.executable, "-c", SCRIPT, *arguments], **options).splitlines()
    return lines, imported.split()


def test_help_lists_every_command_and_imports_none():
    lines, imported = output_and_imports("--help")
    listed = [line.split(maxsplit=1) for line in lines[lines.index("Commands:") + 1 :]]
    assert listed == [[name, summary] for name, (_, _, summary) in COMMANDS.items()]
    assert "httpx" not in imported
    assert "numpy" not in imported


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_listing_needs_only_httpx_and_is_the_same_however_it_is_written(server, options):
    lines, imported = output_and_imports("list", "--url", server.url, *options, env=server.env)
    assert imported == ["httpx"]
    assert lines == server.votary("list", *options, f"--url={server.url}").stdout.splitlines()
    if options:
        assert json.loads("".join(lines))["ensembles"]
    else:  # The columns' widths depend on what other tests have applied to this server.
        assert lines[0].split()[:2] == ["ensemble", "version"]


def test_a_plain_table_is_laid_out_as_rich_lays_out_the_others(capsys):
    printed = []
    for name in ("Malmo", "Malmö"):
        print_table(
            [{"city": name, "rows": 12, "note": "[b]"}, {"city": "Rio", "rows": 1234567, "share": 0.5}]
        )
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1].replace("ö", "o")
