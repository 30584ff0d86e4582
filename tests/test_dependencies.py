"""pyproject.toml declares exactly the packages that the source uses, each with a minimum version."""

import ast
import re
import sys
import tomllib

from tests.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [
    requirement
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for requirement in group
    if not requirement.startswith("votary[")
]
# Only where the module differs from the name of its package.
MODULES = {"scikit-learn": "sklearn", "ruamel.yaml": "ruamel", "mlflow-skinny": "mlflow"}
USED_INDIRECTLY = {
    "fastapi_offline",  # its copy of Swagger UI is served as files
    "python_multipart",  # Starlette parses forms with it
    "s3fs",  # fsspec opens s3:// with it
    "uvloop",  # uvicorn takes it as its event loop
}
NEEDED_BY_FILES = {"dill", "lz4"}  # only for a file that was saved with them, whose author has them


def declared_modules():
    names = (re.match(r"[\w.-]+", requirement)[0] for requirement in REQUIREMENTS)
    return {MODULES.get(name, name.replace("-", "_")) for name in names}


def imports_of(node):
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, level=0):
            return [module]
        case ast.Call(func=ast.Name(id="import_optional"), args=[ast.Constant(value=module)]):
            return [module]
    return []


def imported_modules():
    found = {
        module.partition(".")[0]
        for package in ("ensembles", "service/votary")
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        for module in imports_of(node)
    }
    return found - sys.stdlib_module_names - {"ensembles", "votary"}


def test_every_import_is_declared():
    assert imported_modules() - declared_modules() == NEEDED_BY_FILES


def test_every_declared_package_is_used():
    assert declared_modules() - imported_modules() - USED_INDIRECTLY == set()


def test_every_requirement_has_a_minimum_for_ci_to_install():
    assert [requirement for requirement in REQUIREMENTS if ">=" not in requirement.partition(";")[0]] == []
