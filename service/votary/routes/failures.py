"""Turns every exception in a route, FastAPI's own included, into the API's JSON error body."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ensembles.definition.messages import describe_problems
from ensembles.errors import VotaryError
from votary.errors import HEADERS, BadRequestError, describe_error
from votary.replies import Failure

FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is at fault."},
    "5XX": {
        "model": Failure,
        "description": "A member's failure (502), overload (503), a deadline (504) or a full disk (507).",
    },
}


def failure_response(error: BaseException) -> JSONResponse:
    status, body = describe_error(error)
    return JSONResponse(body, status, HEADERS.get(status))


def handle_failures(app: FastAPI) -> None:
    for kind in (VotaryError, OSError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ClientDisconnect):
        error = BadRequestError("The client left before it had sent its request.")
    elif isinstance(error, RequestValidationError):
        error = _invalid(request, error)
    elif isinstance(error, HTTPException):
        if isinstance(error.__cause__, VotaryError):  # FastAPI wraps whatever goes wrong as it reads a body
            return failure_response(error.__cause__)
        status = HTTPStatus(error.status_code)
        call = f"{request.method} {request.scope['path']}"
        message = (
            f"There is no {call}. /docs lists the routes." if status in (404, 405) else str(error.detail)
        )
        return JSONResponse({"error": message, "code": status.name.lower()}, status, error.headers)
    return failure_response(error)


def _invalid(request: Request, error: RequestValidationError) -> VotaryError:
    problems = error.errors()
    if problems[0]["type"] == "json_invalid":
        return BadRequestError(f"The body is not JSON: {problems[0]['ctx']['error']}.", code="bad_json")
    sent = {
        "path": request.path_params,
        "query": request.query_params,
        "header": request.headers,
        "body": error.body,
    }
    return VotaryError(f"The request is not valid. {describe_problems(problems, sent)}", code="bad_request")
