"""Signing in, and single requests with their errors put in the engine's terms."""

import os
import re
import threading
from typing import Any

import google.auth
import requests
from google.auth import exceptions, external_account_authorized_user
from google.auth.transport.requests import AuthorizedSession, Request

from fleetform.engine.calls import CloudError, Failure, Timing, failure_of, seconds_in
from fleetform.engine.listing import Doc
from fleetform.model.problems import FleetError, Problem
from fleetform.spec.fleet import Fleet

ENDPOINT = "https://compute.googleapis.com/compute/v1/"
ENDPOINT_SETTING = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
SCOPES = ["https://www.googleapis.com/auth/compute"]
# Without a version from 2026-09-01 on, one unreachable zone fails every aggregated list.
API_VERSION = "2026-11-01"
SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
# Reasons that say more than their HTTP status does.
REASONS = {
    "rateLimitExceeded": Failure.THROTTLED,
    "userRateLimitExceeded": Failure.THROTTLED,
    "resourceNotReady": Failure.REFUSED,
}


class Session:
    def __init__(self, fleet: Fleet, timing: Timing, sandbox: str | None) -> None:
        credentials, project = _for_sandbox(sandbox) if sandbox else _default_credentials()
        if not (project := fleet.project or project):
            raise FleetError(
                Problem(
                    "No Google Cloud project is chosen",
                    "Neither the file nor the credentials name one.",
                    "Add `project: ID` to the file, or set GOOGLE_CLOUD_PROJECT.",
                    fleet.locate("cloud"),
                )
            )
        self.project: str = project
        endpoint = (
            f"{sandbox}/compute/v1/" if sandbox else os.environ.get(ENDPOINT_SETTING) or ENDPOINT
        )
        self._endpoint, self._timeout = endpoint.rstrip("/") + "/", timing.request
        self._credentials, self._signing_in = credentials, threading.Lock()
        self._tokens = requests.Session()
        self._tokens.hooks["response"].append(_check_token_reply)
        self._token_request = Request(self._tokens)
        self._http = AuthorizedSession(credentials, auth_request=self._token_request)  # type: ignore[no-untyped-call]
        self._http.trust_env = self._tokens.trust_env = not sandbox
        # Google compresses replies only for a user agent that says gzip.
        self._http.headers["User-Agent"] = "fleetform (gzip)"
        self._http.headers["X-Goog-Api-Version"] = API_VERSION
        pool = requests.adapters.HTTPAdapter(pool_maxsize=timing.parallelism + 4)
        self._http.mount(self._endpoint, pool)

    @property
    def account(self) -> str:
        credentials = self._credentials
        known = getattr(credentials, "service_account_email", "") or getattr(
            credentials, "account", ""
        )
        return known or "application default credentials"

    def close(self) -> None:
        self._http.close()  # type: ignore[no-untyped-call]
        self._tokens.close()

    def send(self, method: str, path: str, query: Doc, body: Doc | None = None) -> Doc:
        try:
            # One thread signs in, and the others use its token.
            with self._signing_in:
                if not self._credentials.valid:
                    self._credentials.refresh(self._token_request)
            reply = self._http.request(  # type: ignore[no-untyped-call]
                method,
                self._endpoint + path,
                params={**query, "prettyPrint": "false"},
                json=body,
                timeout=self._timeout,
                allow_redirects=False,
            )
        except exceptions.GoogleAuthError as error:
            _refuse_untrusted(error)
            passing = isinstance(error, exceptions.TransportError) or error.retryable
            raise CloudError(
                f"cannot sign in to Google Cloud: {error.args[0] if error.args else error}."
                + ("" if passing else f" {SIGN_IN}"),
                Failure.REFUSED if passing else Failure.FINAL,
            ) from None
        except requests.RequestException as error:
            _refuse_untrusted(error)
            message = f"no answer from {self._endpoint} ({type(error).__name__})"
            fix = f"Check the network, HTTPS_PROXY and {ENDPOINT_SETTING}."
            raise CloudError(message, Failure.UNSURE, fix=fix) from None
        return _read(reply, f"{method} {path}")


def _check_token_reply(reply: requests.Response, **_: object) -> None:
    """For most types of credentials, google-auth takes a passing failure for a refusal."""
    if failure_of(reply.status_code) in (Failure.UNSURE, Failure.THROTTLED, Failure.REFUSED):
        message = f"Google Cloud's sign-in service answers HTTP {reply.status_code}"
        raise CloudError(message, Failure.REFUSED, fix="Try again later.")


def _refuse_untrusted(error: Exception) -> None:
    if why := re.search(r"certificate verify failed[^(]*", str(error)):
        fix = "If a private CA signed it, set REQUESTS_CA_BUNDLE to that CA's certificate file."
        message = f"Google Cloud's certificate is not trusted: {why[0].strip()}"
        raise CloudError(message, fix=fix) from None


def _read(reply: requests.Response, what: str) -> Doc:
    try:
        body = reply.json()
    except ValueError:
        body = None
    status = reply.status_code
    if status == 200:
        if isinstance(body, dict):
            return body
        raise CloudError(f"the reply to {what} is not JSON", Failure.UNSURE)
    error = body.get("error") if isinstance(body, dict) else None
    error = error if isinstance(error, dict) else {}
    reason = (error.get("errors") or [{}])[0].get("reason")
    # A bare 404 comes from something that is not Compute, and says nothing of our resource.
    usual = Failure.FINAL if status == 404 and not error else failure_of(status)
    raise CloudError(
        f"{error.get('message') or reply.reason} (HTTP {status}, {what})",
        REASONS.get(reason) or usual,
        code=status,
        retry_after=seconds_in(reply.headers.get("Retry-After")),
    )


def _default_credentials() -> tuple[Any, str | None]:
    try:
        return google.auth.default(scopes=SCOPES)
    except exceptions.GoogleAuthError as error:
        cause = str(error.args[0]) if error.args else ""
        raise FleetError(Problem("No Google Cloud credentials", cause, SIGN_IN)) from None


def _for_sandbox(url: str) -> tuple[Any, str | None]:
    made_up = dict.fromkeys(("audience", "refresh_token", "client_id", "client_secret"), "sandbox")
    credentials = external_account_authorized_user.Credentials(token_url=f"{url}/token", **made_up)  # type: ignore[no-untyped-call]
    return credentials, "sandbox"
