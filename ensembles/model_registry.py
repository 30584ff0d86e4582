"""Downloads the model that an MLflow address names, such as `models:/fraud@champion` or `models:/fraud/3`.

MLflow's own client does the work, so its settings say where the registry is and how to sign in. Addresses are
resolved on the machine that builds or applies. A server never calls a registry.
"""

import atexit
import re
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, NoReturn

from ensembles.errors import BuildError, DefinitionError, quoted

_ADDRESS = re.compile(r"models:/(?P<name>[^/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]{1,9}))")


class Download(NamedTuple):
    folder: Path  # an MLflow model folder, which lasts until this process ends
    name: str  # the address, with the version that an alias stood for


def is_address(reference: object) -> bool:
    return isinstance(reference, str) and reference.startswith("models:/")


def download(address: str) -> Download:
    if not (parts := _ADDRESS.fullmatch(address)):
        raise DefinitionError(
            f"{quoted(address)} names no version. Write models:/NAME@ALIAS or models:/NAME/NUMBER."
        )
    try:
        import mlflow
    except ModuleNotFoundError:
        raise BuildError(
            f"{quoted(address)} needs MLflow, which is not installed. Run `pip install mlflow-skinny`.",
            code="missing_extra",
        ) from None
    name, alias, version = parts.groups()
    try:
        # The alias is read once and the download names the version, so the two agree even if the alias moves.
        version = version or mlflow.MlflowClient().get_model_version_by_alias(name, alias).version
        folder = mlflow.artifacts.download_artifacts(
            f"models:/{name}/{version}", dst_path=mkdtemp(dir=_downloads())
        )
    except Exception as error:  # each of MLflow's stores has errors of its own
        raise BuildError(
            f"{quoted(address)} cannot be downloaded. MLflow says: {str(error).rstrip('.')[:500]}. "
            "Check the address, and MLFLOW_TRACKING_URI or MLFLOW_REGISTRY_URI.",
            code="missing_file",
        ) from None
    return Download(Path(folder), f"{address} (version {version})" if alias else address)


def local_path(address: str) -> str:
    return str(download(address).folder)


def refuse_address(address: str) -> NoReturn:
    """What a server does in place of `local_path`."""
    raise DefinitionError(
        f"A server does not resolve {quoted(address)}. Send this definition with `votary apply`, or put the "
        "bundle that `votary build` makes of it in the folder."
    )


@cache
def _downloads() -> str:
    """Saving an ensemble reads its members' files again, so downloads are kept until the process ends."""
    folder = mkdtemp(prefix="votary-mlflow-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
