"""`Client`, with one method for each of Votary's own routes. A method has the name of its OpenAPI operation.

Reply types are written `votary.replies.X`, which imports pydantic only when a reply is first read.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, overload
from urllib.parse import unquote

import httpx

import votary
from ensembles.errors import VotaryError
from ensembles.files import with_names
from votary.client.bodies import ARROW, Body, Frame, frame_like, is_frame, json_body, rows_body
from votary.client.connection import Connection, Json, Progress, ReplyError, ensemble_path
from votary.client.uploads import File, Savable, Uploads

if TYPE_CHECKING:
    from pydantic import BaseModel

Reply = TypeVar("Reply", bound="BaseModel")
SomeFrame = TypeVar("SomeFrame", bound=Frame)
Rows = Iterable[Mapping[str, Any] | Iterable[Any]]
Source = File | Savable | Mapping[str, Any]


class ChangeOptions(TypedDict, total=False):
    """What every change takes."""

    allow: Collection[str]  # guards to let pass
    dry_run: bool  # only report what would happen
    if_match: int | None  # refuse unless this version is live
    no_worse: str | None  # refuse unless this metric is shown to be no worse
    note: str | None  # for the history


class RowOptions(TypedDict, total=False):
    """What `predict` and `explain` take."""

    id: str | int | None  # names the request, for feedback
    unit: str | int | None  # whom the request is about, for a split experiment
    id_column: str | None  # gives each row its own id
    unit_column: str | None  # gives each row its own unit
    version: int | None  # a kept version, in place of the live one
    votes: bool  # False leaves out the members' votes and weights


class Client:
    """Calls a Votary server. Threads may share one, and it keeps connections open until it is closed.

    `url` and `token` default to VOTARY_URL and VOTARY_ADMIN_TOKEN, or to a local server's own token.
    `timeout` is the longest silence to wait through, in seconds, or None for no limit. A call that is safe to
    repeat is sent again after a 503, up to `retries` times. `progress` is told each step of a change.

    A call that the server refuses raises ReplyError. One that gets no answer raises its base, VotaryError.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float | None = 60,
        retries: int = 5,
        progress: Progress | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise VotaryError(f"`timeout` is a positive number or None, not {timeout}.", code="bad_setting")
        self._connection = Connection(url, token, timeout, retries, progress or (lambda _: None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def close(self) -> None:
        """Close the connections."""
        self._connection.close()

    # Ensembles and their answers

    def ensembles(self) -> votary.replies.Ensembles:
        """Every ensemble that is served, and the problems of those that are not."""
        return self._typed(votary.replies.Ensembles, self.ensembles_json())

    def ensembles_json(self) -> Json:
        """`ensembles()` as plain JSON. It does not import pydantic, which is slow to load."""
        listing: Json = self._connection.call("GET", "/v1/ensembles")
        if not isinstance(listing, dict) or not listing.keys() >= {"ensembles", "problems"}:
            raise self._connection.not_votary(200)
        return listing

    def describe(self, name: str) -> votary.replies.Description:
        """An ensemble's live version, with its inputs, members and scores."""
        return self._get(votary.replies.Description, ensemble_path(name))

    @overload
    def predict(self, name: str, rows: SomeFrame, **options: Unpack[RowOptions]) -> SomeFrame: ...

    @overload
    def predict(self, name: str, rows: Rows, **options: Unpack[RowOptions]) -> votary.replies.Predictions: ...

    def predict(self, name: str, rows: Any, **options: Unpack[RowOptions]) -> Any:
        """Answer rows: dicts, or lists in the order of the ensemble's inputs.

        A frame gives a frame of the same library, with the columns of a table reply. A pandas frame keeps its
        index, and has the request's id in `attrs["id"]`.
        """
        path, request = ensemble_path(name, "predict"), _scoring_request(rows, options)
        if not is_frame(rows):
            return self._typed(votary.replies.Predictions, self._connection.call("POST", path, **request))

        def read(reply: httpx.Response) -> Any:
            if "votary-id" not in reply.headers:
                raise self._connection.not_votary(reply.status_code)
            return frame_like(
                rows, reply.read(), options.get("id_column"), unquote(reply.headers["votary-id"])
            )

        request["headers"]["accept"] = ARROW
        return self._connection.send("POST", path, read, **request)

    def explain(
        self, name: str, rows: Frame | Rows, *, features: bool = False, **options: Unpack[RowOptions]
    ) -> votary.replies.Explanations:
        """Answer rows with each member's contribution and, with `features`, each input's Shapley value."""
        request = _scoring_request(rows, options, features=features)
        reply = self._connection.call("POST", ensemble_path(name, "explain"), **request)
        return self._typed(votary.replies.Explanations, reply)

    def feedback(
        self,
        name: str,
        outcomes: Frame | Iterable[Mapping[str, Any]] | File,
        *,
        id_column: str = "id",
        label_column: str = "label",
        reward_column: str = "reward",
    ) -> votary.replies.Receipt:
        """Send labels or rewards from a frame, dicts or a file. The receipt lists any refused items."""
        columns = {"id_column": id_column, "label_column": label_column, "reward_column": reward_column}
        if isinstance(outcomes, str | os.PathLike):
            # The server tells CSV, Parquet and Arrow apart by their content.
            file = Path(outcomes)
            body = file.read_bytes(), "application/json" if file.suffix.lower() == ".json" else "text/csv"
        else:
            body = rows_body("feedback", outcomes, [*columns.values(), "row"])
        path = ensemble_path(name, "feedback")
        reply = self._connection.call("POST", path, repeatable=True, params=columns, **_sending(body))
        return self._typed(votary.replies.Receipt, reply)

    def past_decision(
        self, name: str, id: str | int, *, offset: int = 0, limit: int | None = None
    ) -> votary.replies.Decisions:
        """What was answered under an id while the server ran with `--record`."""
        path = ensemble_path(name, "predictions", str(id))
        return self._get(votary.replies.Decisions, path, offset=offset, limit=limit)

    # Changes

    def apply(self, name: str, source: Source, **options: Unpack[ChangeOptions]) -> votary.replies.Outcome:
        """Create or replace an ensemble, from an Ensemble, a bundle's file or a definition.

        A definition is a YAML file, or a dict whose paths are relative to the working directory.
        """
        path, files = ensemble_path(name), Uploads(self._connection)
        return self._change("PUT", path, options, files, **_sending(json_body(files.definition(source))))

    def swap(
        self,
        name: str,
        member: str,
        file: File | Savable | None = None,
        *,
        weight: float | None = None,
        data: File | Frame | None = None,
        target: str | None = None,
        keys: Mapping[str, Any] = {},
        **options: Unpack[ChangeOptions],
    ) -> votary.replies.Outcome:
        """Replace a member's file, its weight or its keys, or with `allow=["new_member"]` add a member.

        `keys` are member keys as a definition has them, where None removes one; the others are kept. `data`
        is a file or a frame of new labelled rows for the ensemble, with the labels in the column `target`.
        """
        path, files = ensemble_path(name, "members", member), Uploads(self._connection)
        given: Json = {"file": None if file is None else files.add(file)}
        given["data"] = None if data is None else files.table(data)
        given = {k: v for k, v in (given | {"weight": weight, "target": target}).items() if v is not None}
        form = [
            (field, (None, _form_text(each)))
            for field, value in (given | files.within(keys)).items()
            for each in (value or [None] if field == "before" and isinstance(value, list) else [value])
        ]
        if not form:
            raise VotaryError("A swap needs a file, a weight, data or keys.", code="bad_request")
        return self._change("PUT", path, options, files, files=form)

    def remove_member(
        self, name: str, member: str, **options: Unpack[ChangeOptions]
    ) -> votary.replies.Outcome:
        """Remove a member, with its weight and its stage."""
        return self._change("DELETE", ensemble_path(name, "members", member), options)

    def set_combiner(
        self, name: str, combiner: str | Mapping[str, Any], **options: Unpack[ChangeOptions]
    ) -> votary.replies.Outcome:
        """Give an ensemble another combiner, such as "stack" or {"kind": "vote", "weights": "greedy"}."""
        path, files = ensemble_path(name, "combiner"), Uploads(self._connection)
        body = json_body({"kind": combiner} if isinstance(combiner, str) else files.within(combiner))
        return self._change("PUT", path, options, files, **_sending(body))

    def retire(self, name: str, **options: Unpack[ChangeOptions]) -> votary.replies.Outcome:
        """Stop serving an ensemble. Its versions are kept, and a rollback brings it back."""
        return self._change("DELETE", ensemble_path(name), options)

    def rollback(
        self, name: str, version: int | None = None, **options: Unpack[ChangeOptions]
    ) -> votary.replies.Outcome:
        """Return to a version, by default one step further back. This ends a running experiment."""
        body = json_body({"version": version})
        return self._change("POST", ensemble_path(name, "rollback"), options, **_sending(body))

    def versions(self, name: str, *, limit: int | None = None) -> votary.replies.History:
        """An ensemble's history, newest first."""
        return self._get(votary.replies.History, ensemble_path(name, "versions"), limit=limit)

    def pull(self, name: str, path: File, *, version: int | None = None) -> int:
        """Write a version, by default the live one, to `path` as a bundle. Returns the version's number."""
        number = self.versions(name, limit=1).live if version is None else version
        if number is None:
            raise VotaryError(f"{name} is retired, so no version is live. Name one.", code="unknown_version")
        self._connection.download(ensemble_path(name, "versions", str(number), "bundle"), Path(path))
        return number

    def upload(self, file: File | Savable) -> str:
        """Store a file or a folder, unless the server has it. Its digest can stand for a path in a change."""
        return Uploads(self._connection).add(file)

    def has_file(self, digest: str) -> bool:
        """Whether the server holds the file with this digest."""
        return Uploads(self._connection).has(digest)

    # Experiments

    def start_experiment(
        self,
        name: str,
        experiment: str,
        arms: Mapping[str, int | Source],
        *,
        metric: str | Mapping[str, Any],
        mode: Literal["shadow", "split"] | None = None,
        allow: Collection[str] = (),
        note: str | None = None,
        **plan: Any,
    ) -> votary.replies.StartedExperiment:
        """Build the arms, and compare them with the live version.

        An arm is a version's number, an Ensemble, the file of a bundle or a definition, or a dict of keys
        that replace the live definition's. `plan` takes the other keys of an experiment, such as `shares`.
        """
        path, files = ensemble_path(name, "experiments"), Uploads(self._connection)
        body = {"name": experiment, "metric": metric, "mode": mode, **plan}
        body = {key: value for key, value in body.items() if value is not None}
        body["arms"] = {each: files.arm(arm) for each, arm in arms.items()}
        options = ChangeOptions(allow=allow, note=note)
        reply = self._send_change("POST", path, options, files, **_sending(json_body(body)))
        return self._typed(votary.replies.StartedExperiment, reply)

    def experiments(self, name: str) -> votary.replies.ExperimentList:
        """An ensemble's experiments, newest first."""
        return self._get(votary.replies.ExperimentList, ensemble_path(name, "experiments"))

    def report(self, name: str, experiment: str) -> votary.replies.Report:
        """How each arm of an experiment is doing, and what to do."""
        return self._get(votary.replies.Report, ensemble_path(name, "experiments", experiment))

    def promote(
        self, name: str, experiment: str, arm: str, **options: Unpack[ChangeOptions]
    ) -> votary.replies.Outcome:
        """Make an arm live, and end the experiment."""
        path = ensemble_path(name, "experiments", experiment, "promote")
        return self._change("POST", path, options, **_sending(json_body({"arm": arm})))

    def stop_experiment(
        self, name: str, experiment: str, **options: Unpack[ChangeOptions]
    ) -> votary.replies.Outcome:
        """End an experiment and keep control. Feedback that comes later still counts."""
        return self._change("POST", ensemble_path(name, "experiments", experiment, "stop"), options)

    def delete_experiment(
        self, name: str, experiment: str, *, dry_run: bool = False
    ) -> votary.replies.Experiment:
        """Delete an ended experiment with its records, for good."""
        path = ensemble_path(name, "experiments", experiment)
        return self._typed(votary.replies.Experiment, self._send_change("DELETE", path, {"dry_run": dry_run}))

    # Monitoring

    def traffic(self, name: str) -> votary.replies.Traffic:
        """Recent requests and their latency, and what has been answered since the server started."""
        return self._get(votary.replies.Traffic, ensemble_path(name, "traffic"))

    def drift(self, name: str) -> votary.replies.Drift:
        """How the live version's recent inputs and answers compare with its `data`."""
        return self._get(votary.replies.Drift, ensemble_path(name, "drift"))

    def metrics(self) -> str:
        """The server's metrics, in Prometheus's text format."""
        return self._connection.send("GET", "/metrics", lambda reply: reply.read().decode())

    def live(self) -> bool:
        """Whether the server's process answers."""
        return self._probe("/health/live")

    def ready(self) -> bool:
        """Whether the server has loaded its ensembles, and is not stopping."""
        return self._probe("/health/ready")

    def _probe(self, path: str) -> bool:
        try:
            self._connection.call("GET", path, repeatable=False)
        except VotaryError as error:
            if error.code in ("unreachable", "timeout") or getattr(error, "status", None) == 503:
                return False
            raise
        return True

    def _get(self, kind: type[Reply], path: str, **params: Any) -> Reply:
        return self._typed(kind, self._connection.call("GET", path, params=params))

    def _change(
        self, method: str, path: str, options: ChangeOptions, uploads: Uploads | None = None, **request: Any
    ) -> votary.replies.Outcome:
        return self._typed(
            votary.replies.Outcome, self._send_change(method, path, options, uploads, **request)
        )

    def _send_change(
        self,
        method: str,
        path: str,
        options: ChangeOptions,
        uploads: Uploads | None = None,
        headers: Mapping[str, str] = {},
        **body: Any,
    ) -> Any:
        """Only a dry run is retried: a change may be stored before its 503, and a rollback would repeat."""
        _check_known(options, ChangeOptions)
        params = dict(options)
        if (live := params.pop("if_match", None)) is not None:
            headers = {**headers, "if-match": f'"{live}"'}
        allow = options.get("allow") or ()
        params["allow"] = [allow] if isinstance(allow, str) else list(allow)
        params["file_name"] = uploads.named_digests() if uploads else None
        params["dry_run"] = dry_run = bool(options.get("dry_run"))
        try:
            return self._connection.call(
                method, path, repeatable=dry_run, steps=True, params=params, headers=headers, **body
            )
        except ReplyError as error:
            message = with_names(str(error), uploads.names if uploads else {})
            raise ReplyError(message, error.status, error.body) from None

    def _typed(self, kind: type[Reply], reply: Any) -> Reply:
        from pydantic import ValidationError

        try:
            return kind.model_validate(reply)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise ReplyError(
                f"{self._connection.url} answered, but not as Votary {votary.__version__} does: "
                f"see `{field}`. Check the URL, and install the server's release of Votary here.",
                200,
                {"code": "bad_reply"},
            ) from None


def _check_known(options: Mapping[str, Any], kind: type) -> None:
    """Python does not check `**options`, and a misspelt `dry_run` would make a real change."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"There is no option {min(unknown)!r}. Use {', '.join(kind.__annotations__)}.")


def _sending(body: Body) -> dict[str, Any]:
    return {"content": body[0], "headers": {"content-type": body[1]}}


def _scoring_request(rows: Any, options: RowOptions, **more: Any) -> dict[str, Any]:
    _check_known(options, RowOptions)
    body = rows_body("rows", rows, [options.get("id_column"), options.get("unit_column")])
    return {"repeatable": True, "params": {**options, **more}, **_sending(body)}


def _form_text(value: Any) -> bytes:
    """A form's field holds text as it is, other values as JSON, and nothing for a key to remove."""
    if value is None:
        return b""
    return value.encode() if isinstance(value, str) else json_body(value)[0]
