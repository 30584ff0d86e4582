import json
import logging

from votary.logs import JsonFormatter, TextFormatter

AWKWARD = "two\nlines \x1b[2J"


def record():
    return logging.makeLogRecord(
        {"msg": f"Swapped {AWKWARD}", "levelname": "INFO", "member": AWKWARD, "version": 4}
    )


def test_a_name_cannot_forge_a_line_or_control_a_terminal():
    line = TextFormatter().format(record())
    assert line.isprintable()
    assert line.endswith("version=4")


def test_a_json_line_keeps_the_fields_as_they_are():
    line = JsonFormatter().format(record())
    assert "\n" not in line
    assert {"level": "info", "member": AWKWARD, "version": 4}.items() <= json.loads(line).items()
